// C++'s operators on IR values, so that code which builds arithmetic reads as its formula:
//
//   const Expr x{&builder, value};
//   Value* leaky = select(x > 0, x, x * 0.01).value;
#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <vector>

#include "codegen/ir/builder.h"

namespace tile {

// A value, and the builder that gets the ops on it. Or a plain number, which has neither, and takes
// the dtype of the value that it meets.
class Expr {
 public:
  Expr() = default;
  Expr(Builder* builder, Value* value) : builder(builder), value(value) {}
  // NOLINTBEGIN(google-explicit-constructor)
  Expr(std::integral auto number) : number_(Scalar::of_int(static_cast<int64_t>(number))) {}
  Expr(double number) : number_(Scalar::of_float(number)), number_dtype_(DType::F64) {}
  // NOLINTEND(google-explicit-constructor)

  DType dtype() const { return value ? value->dtype() : DType::I32; }
  std::optional<int64_t> known() const { return value ? constant_int(value) : number_.as_int(); }
  // The value; for a number, a new constant of this dtype.
  Value* build(Builder& at, DType dtype) const;
  // A number as a constant of this one's dtype. A value stands for itself.
  Expr like(Expr other) const { return {builder, other.build(*builder, dtype())}; }
  Expr named(const std::string& name) const;

  // An elementwise op of which this is the first operand.
  template <class... Others>
  Expr apply(OpKind kind, Others... others) const {
    return {builder, builder->apply(kind, Values{value, like(others).value...})};
  }
  Expr to(DType other) const { return value ? Expr(builder, builder->cast(value, other)) : *this; }
  Expr bits_as(DType other) const;
  Expr fma(Expr factor, Expr addend) const { return apply(OpKind::Fma, factor, addend); }
  // This, except where the condition holds.
  Expr unless(Expr condition, Expr other) const;

  // A pointer of the low IR has elements, and `+` moves it.
  Expr operator[](Expr index) const;
  void set(Expr index, Expr element) const;

  // Operands meet in the wider dtype. On integers, `/` and `%` are for those that are not negative.
  friend Expr operator+(Expr a, Expr b) { return combine(OpKind::Add, a, b); }
  friend Expr operator-(Expr a, Expr b) { return combine(OpKind::Sub, a, b); }
  friend Expr operator*(Expr a, Expr b) { return combine(OpKind::Mul, a, b); }
  friend Expr operator/(Expr a, Expr b) { return combine(OpKind::Div, a, b); }
  friend Expr operator%(Expr a, Expr b) { return combine(OpKind::Rem, a, b); }
  friend Expr operator&(Expr a, Expr b) { return combine(OpKind::And, a, b); }
  friend Expr operator|(Expr a, Expr b) { return combine(OpKind::Or, a, b); }
  friend Expr operator^(Expr a, Expr b) { return combine(OpKind::Xor, a, b); }
  friend Expr operator<<(Expr a, Expr b) { return combine(OpKind::Shl, a, b); }
  friend Expr operator>>(Expr a, Expr b) { return combine(OpKind::Shr, a, b); }
  friend Expr operator<(Expr a, Expr b) { return combine(OpKind::Lt, a, b); }
  friend Expr operator>(Expr a, Expr b) { return combine(OpKind::Lt, b, a); }
  friend Expr operator<=(Expr a, Expr b) { return combine(OpKind::Le, a, b); }
  friend Expr operator>=(Expr a, Expr b) { return combine(OpKind::Le, b, a); }
  friend Expr equal(Expr a, Expr b) { return combine(OpKind::Eq, a, b); }
  friend Expr differs(Expr a, Expr b) { return combine(OpKind::Ne, a, b); }
  friend Expr min(Expr a, Expr b) { return combine(OpKind::Min, a, b); }
  friend Expr max(Expr a, Expr b) { return combine(OpKind::Max, a, b); }
  friend Expr select(Expr condition, Expr a, Expr b) { return b.unless(condition, a); }

  friend Expr operator-(Expr x) { return x.apply(OpKind::Neg); }
  friend Expr operator~(Expr x) { return x.apply(OpKind::Not); }
  friend Expr abs(Expr x) { return x.apply(OpKind::Abs); }
  friend Expr exp(Expr x) { return x.apply(OpKind::Exp); }
  friend Expr log(Expr x) { return x.apply(OpKind::Log); }
  friend Expr log1p(Expr x) { return x.apply(OpKind::Log1p); }
  friend Expr expm1(Expr x) { return x.apply(OpKind::Expm1); }
  friend Expr sqrt(Expr x) { return x.apply(OpKind::Sqrt); }
  friend Expr tanh(Expr x) { return x.apply(OpKind::Tanh); }
  friend Expr is_nan(Expr x) { return differs(x, x); }

  Builder* builder = nullptr;
  Value* value = nullptr;

 private:
  static Expr combine(OpKind kind, Expr a, Expr b);

  Scalar number_{};
  DType number_dtype_ = DType::I64;
};

using Exprs = std::vector<Expr>;

// A tile of that shape which counts 0, 1, 2... along `dim`.
Value* lane_indices(Builder& builder, const Shape& shape, int64_t dim, DType dtype);

}  // namespace tile
