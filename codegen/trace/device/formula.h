// Operators on IR values, so that a composite op reads as its formula. They convert nothing.
#pragma once

#include <concepts>

#include "codegen/ir/builder.h"

namespace tile::trace {

struct Term {
  Builder* builder;
  Value* value;

  DType dtype() const { return value->dtype(); }
  // A number in this term's dtype. A term stands for itself.
  Term like(double number) const { return {builder, builder->real(number, dtype())}; }
  static Term like(Term term) { return term; }
  Term to(DType other) const { return {builder, builder->cast(value, other)}; }
  Term apply(OpKind kind) const { return {builder, builder->apply(kind, {value})}; }
};

template <class A, class B>
concept EitherIsTerm = std::same_as<A, Term> || std::same_as<B, Term>;

template <class A, class B>
  requires EitherIsTerm<A, B>
Term either(A a, B b) {
  if constexpr (std::same_as<A, Term>) {
    return a;
  } else {
    return b;
  }
}

template <class A, class B>
Term binary(OpKind kind, A a, B b) {
  const Term model = either(a, b);
  return {model.builder, model.builder->apply(kind, {model.like(a).value, model.like(b).value})};
}

template <class A, class B>
Term select(Term condition, A a, B b) {
  const Term model = either(a, b);
  Value* if_true = model.like(a).value;
  return {model.builder, model.builder->select(condition.value, if_true, model.like(b).value)};
}

#define TILE_TERM_OPERATOR(symbol, kind, left, right) \
  template <class A, class B>                         \
    requires EitherIsTerm<A, B>                       \
  Term operator symbol(A a, B b) {                    \
    return binary(OpKind::kind, left, right);         \
  }
TILE_TERM_OPERATOR(+, Add, a, b)
TILE_TERM_OPERATOR(-, Sub, a, b)
TILE_TERM_OPERATOR(*, Mul, a, b)
TILE_TERM_OPERATOR(/, Div, a, b)
TILE_TERM_OPERATOR(&, And, a, b)
TILE_TERM_OPERATOR(|, Or, a, b)
TILE_TERM_OPERATOR(^, Xor, a, b)
TILE_TERM_OPERATOR(<, Lt, a, b)
TILE_TERM_OPERATOR(>, Lt, b, a)
TILE_TERM_OPERATOR(<=, Le, a, b)
TILE_TERM_OPERATOR(>=, Le, b, a)
#undef TILE_TERM_OPERATOR

template <class B>
Term equal(Term a, B b) {
  return binary(OpKind::Eq, a, b);
}
template <class B>
Term differs(Term a, B b) {
  return binary(OpKind::Ne, a, b);
}
template <class B>
Term min(Term a, B b) {
  return binary(OpKind::Min, a, b);
}
template <class B>
Term max(Term a, B b) {
  return binary(OpKind::Max, a, b);
}

inline Term operator-(Term x) { return x.apply(OpKind::Neg); }
inline Term abs(Term x) { return x.apply(OpKind::Abs); }
inline Term exp(Term x) { return x.apply(OpKind::Exp); }
inline Term log(Term x) { return x.apply(OpKind::Log); }
inline Term log1p(Term x) { return x.apply(OpKind::Log1p); }
inline Term expm1(Term x) { return x.apply(OpKind::Expm1); }
inline Term sqrt(Term x) { return x.apply(OpKind::Sqrt); }
inline Term tanh(Term x) { return x.apply(OpKind::Tanh); }
inline Term is_nan(Term x) { return differs(x, x); }

}  // namespace tile::trace
