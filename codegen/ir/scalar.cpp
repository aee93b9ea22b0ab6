#include "codegen/ir/scalar.h"

#include <algorithm>
#include <cmath>

#include "codegen/support/error.h"

namespace tile {
namespace {

int64_t wrap(int64_t value, DType dtype) {
  if (dtype == DType::Bool) return value != 0 ? 1 : 0;
  const int spare = 64 - 8 * bytes_of(dtype);
  const uint64_t high = static_cast<uint64_t>(value) << spare;
  return is_signed_int(dtype) ? static_cast<int64_t>(high) >> spare
                              : static_cast<int64_t>(high >> spare);
}

// Rounds to a format with these many significant bits; what passes `largest` becomes `overflow`.
double round_to_format(double value, int bits, int min_exponent, double largest, double overflow) {
  if (std::isfinite(value) && value != 0) {
    const int unit = std::max(std::ilogb(value), min_exponent) - (bits - 1);
    value = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
  }
  return std::abs(value) > largest ? std::copysign(overflow, value) : value;
}

double round_to(double value, DType dtype) {
  if (dtype == DType::F64) return value;
  value = static_cast<float>(value);  // PyTorch also reaches the narrow formats through float.
  switch (dtype) {
    case DType::BF16: return round_to_format(value, 8, -126, 0x1.fep127, kInfinity);
    case DType::F16: return round_to_format(value, 11, -14, 65504, kInfinity);
    case DType::F8E5M2: return round_to_format(value, 3, -14, 57344, kInfinity);
    case DType::F8E4M3: return round_to_format(value, 4, -6, 448, kNaN);
    // Adding 0 turns -0 into 0.
    case DType::F8E5M2FNUZ: return round_to_format(value, 3, -15, 57344, kNaN) + 0.0;
    case DType::F8E4M3FNUZ: return round_to_format(value, 4, -7, 240, kNaN) + 0.0;
    default: return value;
  }
}

// Not through double, which would round a long integer twice.
template <class T>
double round_whole(T value, DType dtype) {
  return dtype == DType::F64 ? static_cast<double>(value)
                             : round_to(static_cast<float>(value), dtype);
}

double evaluate_float(OpKind kind, double a, double b, double c) {
  switch (kind) {
    case OpKind::Add: return a + b;
    case OpKind::Sub: return a - b;
    case OpKind::Mul: return a * b;
    case OpKind::Fma: return std::fma(a, b, c);
    case OpKind::Div: return a / b;
    case OpKind::Rem: return std::fmod(a, b);
    case OpKind::Min: return std::isnan(b) ? b : std::min(a, b);
    case OpKind::Max: return std::isnan(b) ? b : std::max(a, b);
    case OpKind::Neg: return -a;
    case OpKind::Abs: return std::abs(a);
    case OpKind::Floor: return std::floor(a);
    case OpKind::Ceil: return std::ceil(a);
    case OpKind::Trunc: return std::trunc(a);
    case OpKind::Round: return std::nearbyint(a);
    case OpKind::Sqrt: return std::sqrt(a);
    case OpKind::Rsqrt: return 1 / std::sqrt(a);
    case OpKind::Exp: return std::exp(a);
    case OpKind::Exp2: return std::exp2(a);
    case OpKind::Expm1: return std::expm1(a);
    case OpKind::Log: return std::log(a);
    case OpKind::Log2: return std::log2(a);
    case OpKind::Log1p: return std::log1p(a);
    case OpKind::Sin: return std::sin(a);
    case OpKind::Cos: return std::cos(a);
    case OpKind::Tanh: return std::tanh(a);
    case OpKind::Erf: return std::erf(a);
    case OpKind::Pow: return std::pow(a, b);
    default: TILE_FAIL("cannot evaluate ", name_of(kind), " on floats");
  }
}

// T is int64_t or uint64_t. The result wraps.
template <class T>
uint64_t evaluate_int(OpKind kind, T a, T b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const auto negative = [](T value) { return value < T{1} && value != 0; };
  const bool by_minus_one = negative(b) && y == ~uint64_t{0};  // The one quotient that can trap.
  const auto quotient = [&]() -> uint64_t { return by_minus_one ? -x : b == 0 ? 0 : a / b; };
  const auto rest = [&]() -> uint64_t { return by_minus_one || b == 0 ? 0 : a % b; };
  const auto rounded_up = [&] { return rest() != 0 && negative(a) != negative(b); };
  switch (kind) {
    case OpKind::Add: return x + y;
    case OpKind::Sub: return x - y;
    case OpKind::Mul: return x * y;
    case OpKind::Div: return quotient();
    case OpKind::Rem: return rest();
    case OpKind::FloorDiv: return quotient() - (rounded_up() ? 1 : 0);
    case OpKind::Mod: return rest() + (rounded_up() ? y : 0);
    case OpKind::Min: return std::min(a, b);
    case OpKind::Max: return std::max(a, b);
    case OpKind::Neg: return -x;
    case OpKind::Abs: return negative(a) ? -x : x;
    case OpKind::And: return x & y;
    case OpKind::Or: return x | y;
    case OpKind::Xor: return x ^ y;
    case OpKind::Not: return ~x;
    case OpKind::Shl: return x << (y & 63);
    case OpKind::Shr: return a >> (y & 63);
    default: TILE_FAIL("cannot evaluate ", name_of(kind), " on integers");
  }
}

template <class T>
Scalar compare(OpKind kind, T a, T b) {
  const bool holds = kind == OpKind::Eq   ? a == b
                     : kind == OpKind::Ne ? a != b
                     : kind == OpKind::Lt ? a < b
                                          : a <= b;
  return Scalar::of_int(holds ? 1 : 0);
}

}  // namespace

Scalar convert(Scalar value, DType from, DType to) {
  if (!is_float(from)) {
    if (!is_float(to)) return Scalar::of_int(wrap(value.as_int(), to));
    return Scalar::of_float(from == DType::U64 ? round_whole(static_cast<uint64_t>(value.bits), to)
                                               : round_whole(value.bits, to));
  }
  const double real = value.as_float();
  if (is_float(to)) return Scalar::of_float(round_to(real, to));
  if (to == DType::Bool) return Scalar::of_int(real != 0 ? 1 : 0);
  if (to == DType::U64 && real >= 0x1p63 && real < 0x1p64)
    return Scalar::of_int(static_cast<int64_t>(real - 0x1p64));
  const bool fits = std::abs(real) < 0x1p63;
  return Scalar::of_int(wrap(fits ? static_cast<int64_t>(real) : INT64_MIN, to));
}

Scalar evaluate(OpKind kind, DType from, DType to, std::span<const Scalar> operands) {
  const Scalar a = operands[0];
  const Scalar b = operands.size() > 1 ? operands[1] : a;
  const Scalar c = operands.back();
  const auto x = static_cast<uint64_t>(a.bits);
  const auto y = static_cast<uint64_t>(b.bits);
  if (kind == OpKind::Cast) return convert(a, from, to);
  if (kind == OpKind::Select) return a.bits != 0 ? b : c;
  if (has_trait(kind, kCompares)) {
    if (is_float(from)) return compare(kind, a.as_float(), b.as_float());
    return from == DType::U64 ? compare(kind, x, y) : compare(kind, a.bits, b.bits);
  }
  if (is_float(from)) {
    const double result = evaluate_float(kind, a.as_float(), b.as_float(), c.as_float());
    return Scalar::of_float(round_to(result, to));
  }
  if (kind == OpKind::Not && to == DType::Bool) return Scalar::of_int(a.bits ^ 1);
  const uint64_t result =
      from == DType::U64 ? evaluate_int(kind, x, y) : evaluate_int(kind, a.bits, b.bits);
  return Scalar::of_int(wrap(static_cast<int64_t>(result), to));
}

Scalar identity_of(OpKind combine, DType dtype) {
  const auto whole = [&](int64_t value) {
    return convert(Scalar::of_int(value), DType::I64, dtype);
  };
  const int64_t highest = is_signed_int(dtype) ? INT64_MAX >> (64 - 8 * bytes_of(dtype)) : -1;
  switch (combine) {
    case OpKind::Add:
    case OpKind::Or: return whole(0);
    case OpKind::Mul: return whole(1);
    case OpKind::And: return whole(-1);
    case OpKind::Min: return is_float(dtype) ? Scalar::of_float(kInfinity) : whole(highest);
    case OpKind::Max: return is_float(dtype) ? Scalar::of_float(-kInfinity) : whole(~highest);
    default: TILE_FAIL(name_of(combine), " has no identity");
  }
}

Attribute to_attribute(Scalar value, DType dtype) {
  return is_float(dtype) ? Attribute(value.as_float()) : Attribute(value.as_int());
}

Scalar to_scalar(const Attribute& attribute, DType dtype) {
  if (const auto* real = std::get_if<double>(&attribute)) {
    return convert(Scalar::of_float(*real), DType::F64, dtype);
  }
  return convert(Scalar::of_int(std::get<int64_t>(attribute)), DType::I64, dtype);
}

}  // namespace tile
