#include "codegen/cpu/lower/float_math.h"

#include <array>
#include <cmath>
#include <numbers>

namespace tile::cpu {
namespace {

constexpr int kMantissaBits = 23;
constexpr int kFnuzNaN = 0x80;
constexpr int kBias = 127;
constexpr int64_t kSignBit = 0x80000000;

// ln 2 in two parts; the first has few bits, so that its multiples are exact.
constexpr double kLn2High = 0x1.62e4p-1;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

// Minimax fits, lowest power first, each good to about half an ulp of the function that it serves.
// (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2
constexpr std::array kExp{0.49999997, 0.166665465, 0.0416674353, 0.00836627278, 0.00138707075};
// (2^r - 1) / r for |r| <= 1/2
constexpr std::array kExp2{0.693147182,   0.240226477,   0.0555035993,
                           0.00961850584, 0.00133908063, 0.000153264613};
// (ln(1 + f) - f) / f^2 for 1 + f from sqrt(1/2) to sqrt(2)
constexpr std::array kLog{-0.499999911, 0.333339483, -0.250017822, 0.199621513,
                          -0.165701091, 0.149169251, -0.143093601, 0.0873943046};
// erf(x) / x - 1 in x^2, for |x| <= 1
constexpr std::array kErfNear{0.128379166,  -0.37612626,    0.112835787,   -0.0268533472,
                              0.0051871622, -0.00079978531, 7.80690316e-05};
// log2(1 - erf(x)) in x - 1, for x from 1 to 4
constexpr std::array kErfFar{-2.66841674,  -3.80722141,    -1.2164017,    -0.059698768,
                             0.0139460126, -0.00237668445, 0.000195465444};

// NaN stays NaN.
Expr at_most(Expr x, Expr bound) { return x.unless(x > bound, bound); }
Expr clamp(Expr x, Expr low, Expr high) { return at_most(x.unless(x < low, low), high); }

Expr polynomial(Expr x, std::span<const double> coefficients) {
  Expr sum = x.like(coefficients.back());
  for (size_t i = coefficients.size() - 1; i > 0; --i) sum = sum.fma(x, coefficients[i - 1]);
  return sum;
}

template <size_t N>
std::array<double, N> doubled(std::array<double, N> coefficients) {
  for (double& coefficient : coefficients) coefficient *= 2;
  return coefficients;
}

Expr with_sign_of(Expr magnitude, Expr x) {
  return (magnitude.bits_as(DType::U32) | (x.bits_as(DType::U32) & kSignBit)).bits_as(DType::F32);
}

// A float rounded to an integer n, by adding a number so large that no fraction is left.
struct Rounded {
  Expr n;
  Expr biased;  // A u32 whose low bits hold n + bias.
};

Rounded round_product(Expr x, double factor, int bias) {
  const double shift = 0x1.8p23 + bias;
  const Expr shifted = x.fma(factor, shift);
  return {shifted - shift, shifted.bits_as(DType::U32)};
}

// value * 2^n, for a bias of 2 * kBias. Two factors reach both the denormals and infinity. Lanes
// that `vanish` are multiplied by 0, since underflowing is slow on some machines.
Expr scale(Expr value, Expr biased, Expr vanish) {
  const Expr first = (biased >> 1) << kMantissaBits;
  const Expr second = (biased << kMantissaBits) - first;
  return value * first.bits_as(DType::F32) * second.bits_as(DType::F32).unless(vanish, 0);
}

Expr minus_multiple_of_ln2(Expr x, Expr n) { return n.fma(-kLn2Low, n.fma(-kLn2High, x)); }

Expr simple_exp(Expr x) {
  constexpr double kLowest = -104;
  const Expr clamped = clamp(x, kLowest, 89);
  const Rounded power = round_product(clamped, std::numbers::log2e, 2 * kBias);
  const Expr r = minus_multiple_of_ln2(clamped, power.n);
  return scale(polynomial(r, kExp).fma(r, 1).fma(r, 1), power.biased, x < kLowest);
}

Expr simple_exp2(Expr x) {
  constexpr double kLowest = -151;
  const Expr clamped = clamp(x, kLowest, 129);
  const Rounded power = round_product(clamped, 1, 2 * kBias);
  const Expr r = clamped - power.n;
  return scale(polynomial(r, kExp2).fma(r, 1), power.biased, x < kLowest);
}

// With no denormals to reach, one factor of 2^(n - 1) does. It is 0 at the lowest n, and infinity
// at the highest.
Expr scale_flushing(Expr twice, Expr biased) {
  return twice * (biased << kMantissaBits).bits_as(DType::F32);
}

Expr flushing_exp(Expr x) {
  const Expr clamped = clamp(x, -87.3, 89.4);
  const Rounded power = round_product(clamped, std::numbers::log2e, kBias - 1);
  const Expr r = minus_multiple_of_ln2(clamped, power.n);
  return scale_flushing(polynomial(r, doubled(kExp)).fma(r, 2).fma(r, 2), power.biased);
}

Expr flushing_exp2(Expr x) {
  const Expr clamped = clamp(x, -126, 129);
  const Rounded power = round_product(clamped, 1, kBias - 1);
  const Expr r = clamped - power.n;
  return scale_flushing(polynomial(r, doubled(kExp2)).fma(r, 2), power.biased);
}

Expr simple_expm1(Expr x) {
  const Expr clamped = clamp(x, -30, 89);
  const Rounded power = round_product(clamped, std::numbers::log2e, kBias - 1);
  const Expr r = minus_multiple_of_ln2(clamped, power.n);
  const Expr small = polynomial(r, kExp).fma(r * r, r);
  const Expr half = (power.biased << kMantissaBits).bits_as(DType::F32);  // 2^n may overflow.
  return (half.fma(small, half - 0.5) * 2).unless(abs(x) < 0x1p-25, x);
}

Expr simple_tanh(Expr x) {
  const Expr grown = simple_expm1(at_most(abs(x), 10) * 2);
  return with_sign_of(grown / (grown + 2), x);
}

Expr simple_erf(Expr x) {
  const Expr size = at_most(abs(x), 4);
  const Expr near = polynomial(size * size, kErfNear).fma(size, size);
  const Expr far = 1 - simple_exp2(polynomial(size - 1, kErfFar));
  return with_sign_of(far.unless(size < 1, near), x);
}

// Splits x into 2^exponent * m, with m near 1, and lets `join` put the exponent and ln(m) together.
Expr logarithm(Expr x, const std::function<Expr(Expr exponent, Expr rest)>& join) {
  constexpr int kSqrtHalf = 0x3f3504f3;
  const Expr is_denormal = x < 0x1p-126;
  const Expr bits = x.unless(is_denormal, x * 0x1p23).bits_as(DType::I32);
  const Expr power = (bits - kSqrtHalf) >> kMantissaBits;
  const Expr f = (bits - (power << kMantissaBits)).bits_as(DType::F32) - 1;
  const Expr exponent = power.unless(is_denormal, power - kMantissaBits).to(DType::F32);
  const Expr finite = join(exponent, polynomial(f, kLog).fma(f * f, f));
  return x.unless(x < kInfinity, finite).unless(x < 0, kNaN).unless(equal(x, 0), -kInfinity);
}

Expr simple_log(Expr x) {
  return logarithm(x, [](Expr exponent, Expr rest) {
    return exponent.fma(kLn2High, exponent.fma(kLn2Low, rest));
  });
}

Expr simple_log2(Expr x) {
  return logarithm(
      x, [](Expr exponent, Expr rest) { return rest.fma(std::numbers::log2e, exponent); });
}

Expr simple_log1p(Expr x) {
  const Expr sum = x + 1;
  const Expr lost = (x - (sum - 1)) / sum;
  return (simple_log(sum) + lost.unless(is_nan(lost), 0)).unless(equal(sum, 1), x);
}

// Drops the low `count` bits; ties go to even.
Expr round_off(Expr bits, int count) {
  return (bits + ((bits >> count) & 1) + ((1 << (count - 1)) - 1)) >> count;
}

// The code of the nearest value to `wide` without its sign, or `overflow`.
Expr byte_float_size(Expr wide, int mantissa_bits, int bias, int overflow) {
  const Expr size = abs(wide);
  const Expr rebased = size.bits_as(DType::U32) - ((kBias - bias) << kMantissaBits);
  const Expr normal = at_most(round_off(rebased, kMantissaBits - mantissa_bits), overflow);
  // Adding this leaves the count of the smallest steps in the low bits.
  const double shift = std::ldexp(1.0, 1 - bias - mantissa_bits + kMantissaBits);
  const Expr denormal = (size + shift).bits_as(DType::U32) & 0x7f;
  return normal.unless(size < std::ldexp(1.0, 1 - bias), denormal);
}

Expr with_sign_bit(Expr wide, Expr size) {
  return size | ((wide.bits_as(DType::U32) >> 24) & 0x80);
}

Expr to_byte_float(Expr wide, int mantissa_bits, int bias, int overflow) {
  const Expr size = byte_float_size(wide, mantissa_bits, bias, overflow);
  return with_sign_bit(wide, size.unless(is_nan(wide), 0x7f)).to(DType::U8);
}

// A NaN overflows too.
Expr to_fnuz(Expr wide, int mantissa_bits, int bias) {
  const Expr size = byte_float_size(wide, mantissa_bits, bias, kFnuzNaN);
  return with_sign_bit(wide, size).unless(equal(size, 0), 0).to(DType::U8);
}

Expr from_half(Expr bits) { return bits.bits_as(DType::F16).to(DType::F32); }

}  // namespace

std::optional<Expr> approximate(OpKind kind, Expr x, bool may_flush) {
  switch (kind) {
    case OpKind::Exp: return may_flush ? flushing_exp(x) : simple_exp(x);
    case OpKind::Exp2: return may_flush ? flushing_exp2(x) : simple_exp2(x);
    case OpKind::Expm1: return simple_expm1(x);
    case OpKind::Log: return simple_log(x);
    case OpKind::Log2: return simple_log2(x);
    case OpKind::Log1p: return simple_log1p(x);
    case OpKind::Tanh: return simple_tanh(x);
    case OpKind::Erf: return simple_erf(x);
    default: return std::nullopt;
  }
}

Expr widen(Expr narrow) {
  if (narrow.dtype() == DType::BF16)
    return (narrow.bits_as(DType::U16).to(DType::U32) << 16).bits_as(DType::F32);
  const Expr bits = narrow.bits_as(DType::U8).to(DType::U16);
  if (narrow.dtype() == DType::F8E5M2) return from_half(bits << 8);
  const Expr size = bits & 0x7f;
  if (narrow.dtype() == DType::F8E5M2FNUZ) {
    // Its last exponent is finite, unlike f16's.
    return (from_half(bits << 8) * 0.5)
        .unless(equal(size >> 2, 0x1f), from_half((bits - 4) << 8))
        .unless(equal(bits, kFnuzNaN), kNaN);
  }
  const Expr scaled = from_half((size << 7) | ((bits & 0x80) << 8));
  if (narrow.dtype() == DType::F8E4M3FNUZ)
    return (scaled * 128).unless(equal(bits, kFnuzNaN), kNaN);
  return (scaled * 256).unless(equal(size, 0x7f), kNaN);
}

Expr narrow(Expr wide, DType dtype) {
  if (dtype == DType::F8E4M3) return to_byte_float(wide, 3, 7, 0x7f).bits_as(dtype);
  if (dtype == DType::F8E5M2) return to_byte_float(wide, 2, 15, 0x7c).bits_as(dtype);
  if (dtype == DType::F8E4M3FNUZ) return to_fnuz(wide, 3, 8).bits_as(dtype);
  if (dtype == DType::F8E5M2FNUZ) return to_fnuz(wide, 2, 16).bits_as(dtype);
  return round_off(wide.bits_as(DType::U32), 16)
      .unless(is_nan(wide), 0x7fc0)
      .to(DType::U16)
      .bits_as(dtype);
}

}  // namespace tile::cpu
