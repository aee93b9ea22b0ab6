#include "codegen/trace/special_functions.h"

#include <limits>
#include <numbers>

namespace tile::trace {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Past this, 1 is nothing beside a square.
constexpr double kHuge = 1e9;

}  // namespace

Term sign_bit(Term x) {
  if (!is_float(x.dtype())) return x < 0;
  const DType bits = x.dtype() == DType::F64 ? DType::I64 : DType::I32;
  return Term{x.builder, x.builder->value(OpKind::Bitcast, {x.value}, x.value->type.with(bits))} <
         0;
}

Term copy_sign(Term size, Term like) { return select(sign_bit(like), -abs(size), abs(size)); }

// The exponential is halved in two steps, so that it overflows only where the result does.
Term half_exp(Term x) {
  const Term root = exp(x * 0.5);
  return root * 0.5 * root;
}

Term hyperbolic_sine(Term x) {
  const Term size = abs(x);
  const Term grown = expm1(size);
  return copy_sign(select(size < 20, (grown + grown / (grown + 1)) * 0.5, half_exp(size)), x);
}

Term area_sine(Term x) {
  const Term size = abs(x);
  const Term near = log1p(size + size * size / (1 + sqrt(size * size + 1)));
  return copy_sign(select(size > kHuge, log(size) + std::numbers::ln2, near), x);
}

Term area_cosine(Term x) {
  const Term rest = x - 1;
  const Term near = log1p(rest + sqrt(rest) * sqrt(rest + 2));
  return select(x > kHuge, log(x) + std::numbers::ln2, near);
}

// A rough angle, corrected by the arctangent of the small angle that is left.
Term angle(Term y, Term x) {
  const Term low = min(abs(x), abs(y));
  const Term high = max(abs(x), abs(y));
  const Term slope = select(equal(high, 0), 0, select(equal(low, high), 1, low / high));
  Term a = slope / (1 + slope * slope * 0.28);
  for (int i = 0; i < (x.dtype() == DType::F64 ? 2 : 1); ++i) {
    const Term sine = a.apply(OpKind::Sin);
    const Term cosine = a.apply(OpKind::Cos);
    const Term left = (slope * cosine - sine) / (cosine + slope * sine);
    a = a + left * (1 - left * left / 3);
  }
  a = select(abs(y) > abs(x), std::numbers::pi / 2 - a, a);
  return copy_sign(select(sign_bit(x), std::numbers::pi - a, a), y);
}

Term other_leg(Term x) { return sqrt((1 - x) * (1 + x)); }

Term hypotenuse(Term x, Term y) {
  const Term high = max(abs(x), abs(y));
  const Term slope = select(equal(high, 0), 0, min(abs(x), abs(y)) / high);
  return select(equal(abs(x), kInfinity) | equal(abs(y), kInfinity), kInfinity,
                high * sqrt(1 + slope * slope));
}

// Where 1 - erf(x) would cancel, Laplace's continued fraction converges fast.
Term complementary_error(Term x) {
  const bool is_double = x.dtype() == DType::F64;
  Term fraction = x;
  for (int k = is_double ? 32 : 20; k > 0; --k) fraction = x + k * 0.5 / fraction;
  const Term tail = exp(-(x * x)) * std::numbers::inv_sqrtpi / fraction;
  return select(x > (is_double ? 2.5 : 1.5), tail, 1 - x.apply(OpKind::Erf));
}

// Winitzki's estimate, which has three digits, and Halley's steps, each of which triples them.
Term inverse_error(Term y) {
  constexpr double kShape = 0.147;
  const Term size = abs(y);
  const Term depth = -(log1p(-size) + log1p(size));
  const Term middle = 2 / (std::numbers::pi * kShape) - depth * 0.5;
  const Term estimate = sqrt(sqrt(middle * middle + depth / kShape) - middle);
  Term x = select(size < 0.05, size * (0.5 / std::numbers::inv_sqrtpi), estimate);
  for (int i = 0; i < (y.dtype() == DType::F64 ? 2 : 1); ++i) {
    const Term excess =
        select(size < 0.5, x.apply(OpKind::Erf) - size, 1 - size - complementary_error(x));
    x = x - excess / (exp(-(x * x)) * (2 * std::numbers::inv_sqrtpi) + x * excess);
  }
  return copy_sign(select(equal(size, 1), kInfinity, x), y);
}

}  // namespace tile::trace
