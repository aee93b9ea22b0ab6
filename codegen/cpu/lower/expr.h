// Writes low IR as arithmetic. A plain number takes the dtype of the other operand.
#pragma once

#include <limits>

#include "codegen/cpu/lower/vectors.h"

namespace tile::cpu {

inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

struct Expr {
  Builder* b;
  Value* value;

  DType dtype() const { return value->dtype(); }
  Expr like(Expr other) const { return other; }
  Expr like(double number) const { return {b, b->real(number, dtype())}; }
  Expr like(std::integral auto number) const { return {b, b->integer(number, dtype())}; }

  template <class... Others>
  Expr apply(OpKind kind, Others... others) const {
    return {b, b->apply(kind, Values{value, like(others).value...})};
  }
  Expr to(DType other) const { return {b, b->cast(value, other)}; }
  Expr bits_as(DType other) const { return {b, bitcast(*b, value, other)}; }

  Expr operator-() const { return apply(OpKind::Neg); }
  Expr operator+(auto other) const { return apply(OpKind::Add, other); }
  Expr operator-(auto other) const { return apply(OpKind::Sub, other); }
  Expr operator*(auto other) const { return apply(OpKind::Mul, other); }
  Expr operator/(auto other) const { return apply(OpKind::Div, other); }
  Expr operator&(auto other) const { return apply(OpKind::And, other); }
  Expr operator|(auto other) const { return apply(OpKind::Or, other); }
  Expr operator^(auto other) const { return apply(OpKind::Xor, other); }
  Expr operator<<(auto other) const { return apply(OpKind::Shl, other); }
  Expr operator>>(auto other) const { return apply(OpKind::Shr, other); }
  Expr operator<(auto other) const { return apply(OpKind::Lt, other); }
  Expr operator>(auto other) const { return like(other).apply(OpKind::Lt, *this); }
  Expr equals(auto other) const { return apply(OpKind::Eq, other); }
  Expr differs(auto other) const { return apply(OpKind::Ne, other); }
  Expr is_nan() const { return differs(*this); }
  Expr fma(auto factor, auto addend) const { return apply(OpKind::Fma, factor, addend); }

  // This, except where the condition holds.
  Expr unless(Expr condition, auto other) const {
    return condition.apply(OpKind::Select, like(other), *this);
  }
  // NaN stays NaN.
  Expr at_least(auto bound) const { return unless(*this < bound, bound); }
  Expr at_most(auto bound) const { return unless(*this > bound, bound); }
};

}  // namespace tile::cpu
