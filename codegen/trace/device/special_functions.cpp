#include "codegen/trace/device/special_functions.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

namespace tile::trace {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Past this, 1 is nothing beside a square.
constexpr double kHuge = 1e9;
// B2, B4 and so on.
constexpr std::array kBernoulli{1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                5.0 / 66, -691.0 / 2730, 7.0 / 6};

// How far to take a series or an iteration, by the dtype of `x`.
int steps_for(Term x, int single, int twice) { return x.dtype() == DType::F64 ? twice : single; }

Term reinterpret(Term x, DType dtype) {
  return {x.builder, x.builder->value(OpKind::Bitcast, {x.value}, x.value->type.with(dtype))};
}

Term bits_of(Term x) {
  const int bytes = bytes_of(x.dtype());
  return reinterpret(x, bytes == 8   ? DType::I64
                        : bytes == 4 ? DType::I32
                        : bytes == 2 ? DType::I16
                                     : DType::I8);
}

// The sum of coefficient(k) * x^(k - 1), for k from 1 to `count`.
template <class Coefficient>
Term polynomial(Term x, int count, Coefficient coefficient) {
  Term total = x.like(coefficient(count));
  for (int k = count - 1; k > 0; --k) total = total * x + coefficient(k);
  return total;
}

// Where 1 - erf(x) would cancel, Laplace's continued fraction for erfcx converges fast.
Term is_in_error_tail(Term x) { return x > (x.dtype() == DType::F64 ? 2.5 : 1.5); }

Term scaled_error_tail(Term x) {
  Term fraction = x;
  for (int k = steps_for(x, 20, 32); k > 0; --k) fraction = x + k * 0.5 / fraction;
  return std::numbers::inv_sqrtpi / fraction;
}

// From here on, the asymptotic series of the gamma functions are as exact as the dtype.
int stirling_start(Term x) { return steps_for(x, 6, 10); }

// The sum of weight(2k) * B2k / x^(2k - 2), for k from 1.
template <class Weight>
Term bernoulli_series(Term x, Weight weight) {
  return polynomial(1 / (x * x), steps_for(x, 3, kBernoulli.size()),
                    [&](int k) { return kBernoulli.at(k - 1) * weight(2.0 * k); });
}

// Pi times the distance to the nearest whole number, which is exact however large `x` is.
Term half_turns(Term x) { return (x - x.apply(OpKind::Round)) * std::numbers::pi; }

// Small numbers step to within 1/2 of 2, whose Taylor series keeps both roots exact.
Term log_gamma_of_positive(Term x) {
  const Term whole = x.apply(OpKind::Round);
  const Term rest = x - whole;
  const Term near_two = rest * polynomial(-rest, steps_for(x, 12, 26), [](int k) {
                          return k == 1 ? 1 - std::numbers::egamma : (1 - std::riemann_zeta(k)) / k;
                        });
  Term product = select(whole < 1, x * (1 + x), select(whole < 2, x, 1));
  for (int k = 2; k < stirling_start(x); ++k) {
    product = select(whole > k, product * (k + rest), product);
  }
  const Term is_large = x > stirling_start(x);
  const Term logarithm = log(select(is_large, x, product));
  const Term stirling = (x - 0.5) * (logarithm - 1) + (std::log(2 * std::numbers::pi) - 1) / 2 +
                        bernoulli_series(x, [](double n) { return 1 / (n * (n - 1)); }) / x;
  return select(is_large, stirling, near_two + select(whole < 2, -logarithm, logarithm));
}

// A number as `fraction * 2^exponent`, where the fraction's size is in [1/2, 1).
struct Binade {
  Term fraction;
  Term exponent;
};

Binade binade_of(Term x) {
  const bool is_double = x.dtype() == DType::F64;
  const int places = is_double ? 52 : 23;
  const int half = is_double ? 1022 : 126;
  const Term is_subnormal = abs(x) < std::ldexp(1.0, -half);
  const Term scaled = select(is_subnormal, x * std::ldexp(1.0, places), x);
  const Term exponent = binary(OpKind::Shr, bits_of(abs(scaled)), places) - half;
  const Term fraction =
      reinterpret(bits_of(scaled) - binary(OpKind::Shl, exponent, places), x.dtype());
  const Term is_ordinary = (abs(x) > 0) & (abs(x) < kInfinity);
  const Term unscaled = select(is_subnormal, exponent - places, exponent).to(x.dtype());
  return {select(is_ordinary, fraction, x), select(is_ordinary, unscaled, 0)};
}

}  // namespace

Term sign_bit(Term x) { return (is_float(x.dtype()) ? bits_of(x) : x) < 0; }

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
  for (int i = 0; i < steps_for(x, 1, 2); ++i) {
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

Term complementary_error(Term x) {
  const Term tail = exp(-(x * x)) * scaled_error_tail(x);
  return select(is_in_error_tail(x), tail, 1 - x.apply(OpKind::Erf));
}

Term scaled_complementary_error(Term x) {
  const Term near = exp(x * x) * (1 - x.apply(OpKind::Erf));
  return select(is_in_error_tail(x), scaled_error_tail(x), near);
}

// Winitzki's estimate, which has three digits, and Halley's steps, each of which triples them.
Term inverse_error(Term y) {
  constexpr double kShape = 0.147;
  const Term size = abs(y);
  const Term depth = -(log1p(-size) + log1p(size));
  const Term middle = 2 / (std::numbers::pi * kShape) - depth * 0.5;
  const Term estimate = sqrt(sqrt(middle * middle + depth / kShape) - middle);
  Term x = select(size < 0.05, size * (0.5 / std::numbers::inv_sqrtpi), estimate);
  for (int i = 0; i < steps_for(y, 1, 2); ++i) {
    const Term excess =
        select(size < 0.5, x.apply(OpKind::Erf) - size, 1 - size - complementary_error(x));
    x = x - excess / (exp(-(x * x)) * (2 * std::numbers::inv_sqrtpi) + x * excess);
  }
  return copy_sign(select(equal(size, 1), kInfinity, x), y);
}

Term normal_probability(Term x) { return complementary_error(x / -std::numbers::sqrt2) * 0.5; }

Term log_normal_probability(Term x) {
  const Term scaled_tail = scaled_complementary_error(abs(x) / std::numbers::sqrt2) * 0.5;
  const Term depth = x * 0.5 * x;
  return select(x < 0, log(scaled_tail) - depth, log1p(-(scaled_tail * exp(-depth))));
}

// In a tail, 2p - 1 would lose p. There, Newton's steps solve for the logarithm of erfc.
Term normal_quantile(Term p) {
  const Term tails = min(p, 1 - p) * 2;
  const Term depth = -log(tails);
  Term x = sqrt(depth - log(depth * std::numbers::pi) * 0.5);
  for (int i = 0; i < steps_for(p, 2, 3); ++i) {
    const Term scaled = scaled_complementary_error(x);
    x = x + (log(scaled) - x * x + depth) * scaled * (0.5 / std::numbers::inv_sqrtpi);
  }
  const Term far = copy_sign(select(equal(tails, 0), kInfinity, x), p - 0.5);
  return select(tails < 0.1, far, inverse_error(p * 2 - 1)) * std::numbers::sqrt2;
}

Term log_gamma(Term x) {
  const Term size = abs(x);
  const Term positive = log_gamma_of_positive(size);
  const Term sinc = abs(half_turns(x).apply(OpKind::Sin)) / (size * std::numbers::pi);
  const Term reflected = -(log(sinc) + 2 * log(size)) - positive;
  const Term is_pole = equal(size, kInfinity) | ((x < 0) & equal(half_turns(x), 0));
  return select(is_pole, kInfinity, select(x < 0, reflected, positive));
}

Term digamma(Term x) {
  const Term start = select(x < 0, 1 - x, x);
  const Term far = start + stirling_start(x);
  const Term series = bernoulli_series(far, [](double n) { return 1 / n; });
  Term total = log(far) - (0.5 + series / far) / far;
  for (int k = stirling_start(x) - 1; k > 0; --k) total = total - 1 / (start + k);
  total = total - 1 / start;
  const Term turns = half_turns(x);
  const Term cotangent = turns.apply(OpKind::Cos) / turns.apply(OpKind::Sin);
  const Term reflected = select(equal(turns, 0), std::numeric_limits<double>::quiet_NaN(),
                                total - cotangent * std::numbers::pi);
  return select(x < 0, reflected, total);
}

Term trigamma(Term x) {
  const Term start = select(x < 0, 1 - x, x);
  const Term far = start + stirling_start(x);
  const Term series = bernoulli_series(far, [](double) { return 1; });
  Term total = (1 + (0.5 + series / far) / far) / far;
  for (int k = stirling_start(x) - 1; k >= 0; --k) total = total + 1 / ((start + k) * (start + k));
  const Term pole = std::numbers::pi / half_turns(x).apply(OpKind::Sin);
  return select(x < 0, pole * pole - total, total);
}

// The power series up to where Hankel's asymptotic one is as exact as the dtype.
Term bessel_i(int order, Term x, bool is_scaled) {
  const Term size = abs(x);
  const Term quarter_square = x * x * 0.25;
  Term near = x.like(1);
  for (int k = steps_for(x, 16, 34); k > 0; --k) {
    near = 1 + near * quarter_square * (1.0 / (k * (k + order)));
  }
  if (order == 1) near = near * size * 0.5;
  const Term inverse = 1 / size;
  Term far = x.like(1);
  for (int k = steps_for(x, 10, 24); k > 0; --k) {
    far = 1 + far * inverse * (((2 * k - 1) * (2 * k - 1) - 4 * order) / (8.0 * k));
  }
  far = far * (std::numbers::inv_sqrtpi / std::numbers::sqrt2) / sqrt(size);
  const Term root = exp(size * (is_scaled ? -0.5 : 0.5));
  const Term is_near = size < steps_for(x, 9, 20);
  const Term result = is_scaled ? select(is_near, near * root * root, far)
                                : select(is_near, near, far * root * root);
  return order == 1 ? copy_sign(result, x) : result;
}

Term binary_fraction(Term x) { return binade_of(x).fraction; }
Term binary_exponent(Term x) { return binade_of(x).exponent; }

Term next_after(Term x, Term towards) {
  const Term bits = bits_of(x);
  const Term stepped = select((x < towards) ^ (x < 0), bits + 1, bits - 1);
  const Term least = bits_of(towards) - bits_of(abs(towards)) + 1;
  const Term moved = reinterpret(select(equal(x, 0), least, stepped), x.dtype());
  return select(is_nan(x), x, select(is_nan(towards) | equal(x, towards), towards, moved));
}

}  // namespace tile::trace
