#include "codegen/ir/special_functions.h"

#include <array>
#include <cmath>
#include <numbers>

namespace tile {
namespace {

// Past this, 1 is nothing beside a square.
constexpr double kHuge = 1e9;
// B2, B4 and so on.
constexpr std::array kBernoulli{1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                5.0 / 66, -691.0 / 2730, 7.0 / 6};

// How far to take a series or an iteration, by the dtype of `x`.
int steps_for(Expr x, int single, int twice) { return x.dtype() == DType::F64 ? twice : single; }

Expr bits_of(Expr x) {
  const int bytes = bytes_of(x.dtype());
  return x.bits_as(bytes == 8   ? DType::I64
                   : bytes == 4 ? DType::I32
                   : bytes == 2 ? DType::I16
                                : DType::I8);
}

// The sum of coefficient(k) * x^(k - 1), for k from 1 to `count`.
template <class Coefficient>
Expr polynomial(Expr x, int count, Coefficient coefficient) {
  Expr total = x.like(coefficient(count));
  for (int k = count - 1; k > 0; --k) total = total * x + coefficient(k);
  return total;
}

// Where 1 - erf(x) would cancel, Laplace's continued fraction for erfcx converges fast.
Expr is_in_error_tail(Expr x) { return x > (x.dtype() == DType::F64 ? 2.5 : 1.5); }

Expr scaled_error_tail(Expr x) {
  Expr fraction = x;
  for (int k = steps_for(x, 20, 32); k > 0; --k) fraction = x + k * 0.5 / fraction;
  return std::numbers::inv_sqrtpi / fraction;
}

// From here on, the asymptotic series of the gamma functions are as exact as the dtype.
int stirling_start(Expr x) { return steps_for(x, 6, 10); }

// The sum of weight(2k) * B2k / x^(2k - 2), for k from 1.
template <class Weight>
Expr bernoulli_series(Expr x, Weight weight) {
  return polynomial(1 / (x * x), steps_for(x, 3, kBernoulli.size()),
                    [&](int k) { return kBernoulli.at(k - 1) * weight(2.0 * k); });
}

// Pi times the distance to the nearest whole number, which is exact however large `x` is.
Expr half_turns(Expr x) { return (x - x.apply(OpKind::Round)) * std::numbers::pi; }

// Small numbers step to within 1/2 of 2, whose Taylor series keeps both roots exact.
Expr log_gamma_of_positive(Expr x) {
  const Expr whole = x.apply(OpKind::Round);
  const Expr rest = x - whole;
  const Expr near_two = rest * polynomial(-rest, steps_for(x, 12, 26), [](int k) {
                          return k == 1 ? 1 - std::numbers::egamma : (1 - std::riemann_zeta(k)) / k;
                        });
  Expr product = select(whole < 1, x * (1 + x), select(whole < 2, x, 1));
  for (int k = 2; k < stirling_start(x); ++k) {
    product = select(whole > k, product * (k + rest), product);
  }
  const Expr is_large = x > stirling_start(x);
  const Expr logarithm = log(select(is_large, x, product));
  const Expr stirling = (x - 0.5) * (logarithm - 1) + (std::log(2 * std::numbers::pi) - 1) / 2 +
                        bernoulli_series(x, [](double n) { return 1 / (n * (n - 1)); }) / x;
  return select(is_large, stirling, near_two + select(whole < 2, -logarithm, logarithm));
}

// A number as `fraction * 2^exponent`, where the fraction's size is in [1/2, 1).
struct Binade {
  Expr fraction;
  Expr exponent;
};

Binade binade_of(Expr x) {
  const bool is_double = x.dtype() == DType::F64;
  const int places = is_double ? 52 : 23;
  const int half = is_double ? 1022 : 126;
  const Expr is_subnormal = abs(x) < std::ldexp(1.0, -half);
  const Expr scaled = select(is_subnormal, x * std::ldexp(1.0, places), x);
  const Expr exponent = (bits_of(abs(scaled)) >> places) - half;
  const Expr fraction = (bits_of(scaled) - (exponent << places)).bits_as(x.dtype());
  const Expr is_ordinary = (abs(x) > 0) & (abs(x) < kInfinity);
  const Expr unscaled = select(is_subnormal, exponent - places, exponent).to(x.dtype());
  return {select(is_ordinary, fraction, x), select(is_ordinary, unscaled, 0)};
}

}  // namespace

Expr sign_bit(Expr x) { return (is_float(x.dtype()) ? bits_of(x) : x) < 0; }

Expr copy_sign(Expr size, Expr like) { return select(sign_bit(like), -abs(size), abs(size)); }

// The exponential is halved in two steps, so that it overflows only where the result does.
Expr half_exp(Expr x) {
  const Expr root = exp(x * 0.5);
  return root * 0.5 * root;
}

Expr hyperbolic_sine(Expr x) {
  const Expr size = abs(x);
  const Expr grown = expm1(size);
  return copy_sign(select(size < 20, (grown + grown / (grown + 1)) * 0.5, half_exp(size)), x);
}

Expr area_sine(Expr x) {
  const Expr size = abs(x);
  const Expr near = log1p(size + size * size / (1 + sqrt(size * size + 1)));
  return copy_sign(select(size > kHuge, log(size) + std::numbers::ln2, near), x);
}

Expr area_cosine(Expr x) {
  const Expr rest = x - 1;
  const Expr near = log1p(rest + sqrt(rest) * sqrt(rest + 2));
  return select(x > kHuge, log(x) + std::numbers::ln2, near);
}

// A rough angle, corrected by the arctangent of the small angle that is left.
Expr angle(Expr y, Expr x) {
  const Expr low = min(abs(x), abs(y));
  const Expr high = max(abs(x), abs(y));
  const Expr slope = select(equal(high, 0), 0, select(equal(low, high), 1, low / high));
  Expr a = slope / (1 + slope * slope * 0.28);
  for (int i = 0; i < steps_for(x, 1, 2); ++i) {
    const Expr sine = a.apply(OpKind::Sin);
    const Expr cosine = a.apply(OpKind::Cos);
    const Expr left = (slope * cosine - sine) / (cosine + slope * sine);
    a = a + left * (1 - left * left / 3);
  }
  a = select(abs(y) > abs(x), std::numbers::pi / 2 - a, a);
  return copy_sign(select(sign_bit(x), std::numbers::pi - a, a), y);
}

Expr other_leg(Expr x) { return sqrt((1 - x) * (1 + x)); }

Expr hypotenuse(Expr x, Expr y) {
  const Expr high = max(abs(x), abs(y));
  const Expr slope = select(equal(high, 0), 0, min(abs(x), abs(y)) / high);
  return select(equal(abs(x), kInfinity) | equal(abs(y), kInfinity), kInfinity,
                high * sqrt(1 + slope * slope));
}

Expr complementary_error(Expr x) {
  const Expr tail = exp(-(x * x)) * scaled_error_tail(x);
  return select(is_in_error_tail(x), tail, 1 - x.apply(OpKind::Erf));
}

Expr scaled_complementary_error(Expr x) {
  const Expr near = exp(x * x) * (1 - x.apply(OpKind::Erf));
  return select(is_in_error_tail(x), scaled_error_tail(x), near);
}

// Winitzki's estimate, which has three digits, and Halley's steps, each of which triples them.
Expr inverse_error(Expr y) {
  constexpr double kShape = 0.147;
  const Expr size = abs(y);
  const Expr depth = -(log1p(-size) + log1p(size));
  const Expr middle = 2 / (std::numbers::pi * kShape) - depth * 0.5;
  const Expr estimate = sqrt(sqrt(middle * middle + depth / kShape) - middle);
  Expr x = select(size < 0.05, size * (0.5 / std::numbers::inv_sqrtpi), estimate);
  for (int i = 0; i < steps_for(y, 1, 2); ++i) {
    const Expr excess =
        select(size < 0.5, x.apply(OpKind::Erf) - size, 1 - size - complementary_error(x));
    x = x - excess / (exp(-(x * x)) * (2 * std::numbers::inv_sqrtpi) + x * excess);
  }
  return copy_sign(select(equal(size, 1), kInfinity, x), y);
}

Expr normal_probability(Expr x) { return complementary_error(x / -std::numbers::sqrt2) * 0.5; }

Expr log_normal_probability(Expr x) {
  const Expr scaled_tail = scaled_complementary_error(abs(x) / std::numbers::sqrt2) * 0.5;
  const Expr depth = x * 0.5 * x;
  return select(x < 0, log(scaled_tail) - depth, log1p(-(scaled_tail * exp(-depth))));
}

// In a tail, 2p - 1 would lose p. There, Newton's steps solve for the logarithm of erfc.
Expr normal_quantile(Expr p) {
  const Expr tails = min(p, 1 - p) * 2;
  const Expr depth = -log(tails);
  Expr x = sqrt(depth - log(depth * std::numbers::pi) * 0.5);
  for (int i = 0; i < steps_for(p, 2, 3); ++i) {
    const Expr scaled = scaled_complementary_error(x);
    x = x + (log(scaled) - x * x + depth) * scaled * (0.5 / std::numbers::inv_sqrtpi);
  }
  const Expr far = copy_sign(select(equal(tails, 0), kInfinity, x), p - 0.5);
  return select(tails < 0.1, far, inverse_error(p * 2 - 1)) * std::numbers::sqrt2;
}

Expr log_gamma(Expr x) {
  const Expr size = abs(x);
  const Expr positive = log_gamma_of_positive(size);
  const Expr sinc = abs(half_turns(x).apply(OpKind::Sin)) / (size * std::numbers::pi);
  const Expr reflected = -(log(sinc) + 2 * log(size)) - positive;
  const Expr is_pole = equal(size, kInfinity) | ((x < 0) & equal(half_turns(x), 0));
  return select(is_pole, kInfinity, select(x < 0, reflected, positive));
}

Expr digamma(Expr x) {
  const Expr start = select(x < 0, 1 - x, x);
  const Expr far = start + stirling_start(x);
  const Expr series = bernoulli_series(far, [](double n) { return 1 / n; });
  Expr total = log(far) - (0.5 + series / far) / far;
  for (int k = stirling_start(x) - 1; k > 0; --k) total = total - 1 / (start + k);
  total = total - 1 / start;
  const Expr turns = half_turns(x);
  const Expr cotangent = turns.apply(OpKind::Cos) / turns.apply(OpKind::Sin);
  const Expr reflected = select(equal(turns, 0), kNaN, total - cotangent * std::numbers::pi);
  return select(x < 0, reflected, total);
}

Expr trigamma(Expr x) {
  const Expr start = select(x < 0, 1 - x, x);
  const Expr far = start + stirling_start(x);
  const Expr series = bernoulli_series(far, [](double) { return 1; });
  Expr total = (1 + (0.5 + series / far) / far) / far;
  for (int k = stirling_start(x) - 1; k >= 0; --k) total = total + 1 / ((start + k) * (start + k));
  const Expr pole = std::numbers::pi / half_turns(x).apply(OpKind::Sin);
  return select(x < 0, pole * pole - total, total);
}

// The power series up to where Hankel's asymptotic one is as exact as the dtype.
Expr bessel_i(int order, Expr x, bool is_scaled) {
  const Expr size = abs(x);
  const Expr quarter_square = x * x * 0.25;
  Expr near = x.like(1);
  for (int k = steps_for(x, 16, 34); k > 0; --k) {
    near = 1 + near * quarter_square * (1.0 / (k * (k + order)));
  }
  if (order == 1) near = near * size * 0.5;
  const Expr inverse = 1 / size;
  Expr far = x.like(1);
  for (int k = steps_for(x, 10, 24); k > 0; --k) {
    far = 1 + far * inverse * (((2 * k - 1) * (2 * k - 1) - 4 * order) / (8.0 * k));
  }
  far = far * (std::numbers::inv_sqrtpi / std::numbers::sqrt2) / sqrt(size);
  const Expr root = exp(size * (is_scaled ? -0.5 : 0.5));
  const Expr is_near = size < steps_for(x, 9, 20);
  const Expr result = is_scaled ? select(is_near, near * root * root, far)
                                : select(is_near, near, far * root * root);
  return order == 1 ? copy_sign(result, x) : result;
}

Expr binary_fraction(Expr x) { return binade_of(x).fraction; }
Expr binary_exponent(Expr x) { return binade_of(x).exponent; }

Expr next_after(Expr x, Expr towards) {
  const Expr bits = bits_of(x);
  const Expr stepped = select((x < towards) ^ (x < 0), bits + 1, bits - 1);
  const Expr least = bits_of(towards) - bits_of(abs(towards)) + 1;
  const Expr moved = select(equal(x, 0), least, stepped).bits_as(x.dtype());
  return select(is_nan(x), x, select(is_nan(towards) | equal(x, towards), towards, moved));
}

}  // namespace tile
