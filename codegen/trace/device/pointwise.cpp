// One table holds each pointwise op's promotion rule and its formula.
#include <algorithm>
#include <array>
#include <numbers>

#include "codegen/ir/formula.h"
#include "codegen/trace/device/ops.h"
#include "codegen/trace/device/special_functions.h"

namespace tile::trace {
namespace {

// The dtype in which the operands meet.
enum class Rule : uint8_t {
  Common,    // The promoted dtype.
  Numeric,   // The same, but not bool.
  Floating,  // The same, but integers become floats.
  Bitwise,   // The same, but not a float.
  Compare,   // The same; the result is bool.
  Logical,   // Bool.
};

// When f16 and bf16 are computed in f32 and rounded once.
enum class Widen : uint8_t { Never, WithNumber, Always };

struct Row {
  std::string_view name;
  size_t arity;
  Rule rule;
  Widen widen;
  Expr (*formula)(const Exprs&);
};

template <OpKind kKind>
Expr direct(const Exprs& x) {
  Values values;
  for (const Expr& term : x) values.push_back(term.value);
  return {x[0].builder, x[0].builder->apply(kKind, std::move(values))};
}

template <OpKind kKind>
Expr rounding(const Exprs& x) {
  return is_float(x[0].dtype()) ? x[0].apply(kKind) : x[0];
}

// Whether the remainder of a division towards 0 has not the divisor's sign.
Expr overshoots(Expr rest, Expr divisor) { return differs(rest, 0) & ((divisor < 0) ^ (rest < 0)); }

Expr remainder(const Exprs& x) {
  if (!is_float(x[0].dtype())) return direct<OpKind::Mod>(x);
  const Expr rest = direct<OpKind::Rem>(x);
  return select(overshoots(rest, x[1]), rest + x[1], rest);
}

// floor(a / b) is one too large where the quotient rounds up to a whole number, as in 1 // 0.1.
Expr floor_divide(const Exprs& x) {
  if (!is_float(x[0].dtype())) return direct<OpKind::FloorDiv>(x);
  const Expr plain = x[0] / x[1];
  const Expr rest = direct<OpKind::Rem>(x);
  const Expr near = (x[0] - rest) / x[1];
  const Expr whole = select(overshoots(rest, x[1]), near - 1, near).apply(OpKind::Round);
  return select(equal(x[1], 0), plain, select(equal(whole, 0), plain * 0, whole));
}

Expr trunc_divide(const Exprs& x) { return rounding<OpKind::Trunc>({direct<OpKind::Div>(x)}); }

// A count outside the width shifts every bit out.
template <OpKind kKind>
Expr shift(const Exprs& x) {
  const int last = 8 * bytes_of(x[0].dtype()) - 1;
  const Expr fits = (x[1] >= 0) & (x[1] <= last);
  const Expr shifted = x[0].apply(kKind, select(fits, x[1], last));
  return kKind == OpKind::Shr && is_signed_int(x[0].dtype()) ? shifted : select(fits, shifted, 0);
}

Expr whole_power(Expr base, int64_t exponent) {
  if (exponent <= 1) return exponent == 1 ? base : base.like(1);
  const Expr even = whole_power(base * base, exponent / 2);
  return exponent % 2 == 1 ? even * base : even;
}

Expr integer_power(Expr base, Expr exponent) {
  if (const auto known = constant_int(exponent.value)) {
    if (*known >= 0) return whole_power(base, *known);
    throw UserError("TypeInferenceError", "An integer cannot be raised to a negative power.");
  }
  if (constant_int(base.value) == 2) return shift<OpKind::Shl>({base.like(1), exponent});
  Expr result = base.like(1);
  Expr square = base;
  for (int bit = 0; bit < 8 * bytes_of(base.dtype()); ++bit) {
    result = select(differs((exponent >> bit) & 1, 0), result * square, result);
    square = square * square;
  }
  return select((exponent < 0) & differs(abs(base), 1), 0, result);
}

Expr power(const Exprs& x) {
  if (!is_float(x[0].dtype())) return integer_power(x[0], x[1]);
  const auto known = x[1].value->type.is_scalar() ? constant_number(x[1].value) : std::nullopt;
  for (const int exponent : {0, 1, 2, 3}) {
    if (known == exponent) return whole_power(x[0], exponent);
    if (known == -exponent) return 1 / whole_power(x[0], exponent);
  }
  if (known == 0.5) return x[0].apply(OpKind::Sqrt);
  if (known == -0.5) return x[0].apply(OpKind::Rsqrt);
  return constant_number(x[0].value) == 2 ? x[1].apply(OpKind::Exp2) : direct<OpKind::Pow>(x);
}

Expr sign(const Exprs& x) { return select(x[0] > 0, 1, select(x[0] < 0, -1, x[0].like(0))); }

Expr is_infinite(const Exprs& x) {
  return is_float(x[0].dtype()) ? equal(abs(x[0]), kInfinity) : is_nan(x[0]);
}

Expr is_finite(const Exprs& x) {
  // Most fp8 formats have no infinity to compare with.
  if (is_float8(x[0].dtype())) return is_finite({x[0].to(DType::F32)});
  return is_float(x[0].dtype()) ? abs(x[0]) < kInfinity : equal(x[0], x[0]);
}

// The slope of the exact gate at 0, and the weight of the cube in the approximate one.
constexpr double kGeluScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCube = 0.044715;

// Each runs from -1 to 1.
Expr gelu_gate(Expr x) { return (x * (1 / std::numbers::sqrt2)).apply(OpKind::Erf); }
Expr gelu_tanh_gate(Expr x) { return tanh(x * (kGeluScale + x * x * (kGeluScale * kGeluCube))); }

Expr gelu(const Exprs& x) { return x[0] * 0.5 * (1 + gelu_gate(x[0])); }
Expr gelu_tanh(const Exprs& x) { return x[0] * 0.5 * (1 + gelu_tanh_gate(x[0])); }

Expr gelu_slope(Expr x) { return (1 + gelu_gate(x) + x * exp(x * x * -0.5) * kGeluScale) * 0.5; }

Expr gelu_tanh_slope(Expr x) {
  const Expr gate = gelu_tanh_gate(x);
  const Expr inner_slope = kGeluScale + x * x * (3 * kGeluScale * kGeluCube);
  return (1 + gate + x * (1 - gate * gate) * inner_slope) * 0.5;
}

Expr silu_slope(Expr x) {
  const Expr gate = 1 / (1 + exp(-x));
  return gate * (1 + x * (1 - gate));
}

// (x, beta, threshold)
Expr softplus(const Exprs& x) {
  const Expr scaled = x[0] * x[1];
  return select(scaled > x[2], x[0], log1p(exp(scaled)) / x[1]);
}

// Equal infinities have no difference.
Expr gap(Expr a, Expr b) { return select(equal(a, b), 0, abs(a - b)); }

Expr log_add_exp(const Exprs& x) { return max(x[0], x[1]) + log1p(exp(-gap(x[0], x[1]))); }

Expr log_add_exp2(const Exprs& x) {
  return max(x[0], x[1]) + log1p((-gap(x[0], x[1])).apply(OpKind::Exp2)) * std::numbers::log2e;
}

Expr entropy(const Exprs& x) {
  return select(x[0] < 0, -kInfinity, select(equal(x[0], 0), 0, -x[0] * log(x[0])));
}

// Each half of the way is exact at its own end.
Expr lerp(const Exprs& x) {
  const Expr span = x[1] - x[0];
  return select(abs(x[2]) < 0.5, x[0] + x[2] * span, x[1] - span * (1 - x[2]));
}

template <OpKind kKind>
Expr ignoring_nan(const Exprs& x) {
  return select(is_nan(x[0]), x[1], select(is_nan(x[1]), x[0], direct<kKind>(x)));
}

// (x, for NaN, for infinity, for minus infinity)
Expr nan_to_num(const Exprs& x) {
  const Expr ends = select(x[0] > 0, x[2], x[3]);
  return select(is_nan(x[0]), x[1], select(is_infinite(x), ends, x[0]));
}

Expr times_log(Expr x, Expr y, Expr logarithm) {
  return select(equal(x, 0) & equal(y, y), 0, x * logarithm);
}

Expr sinc(const Exprs& x) {
  const Expr turned = x[0] * std::numbers::pi;
  return select(equal(x[0], 0), 1, turned.apply(OpKind::Sin) / turned);
}

Expr hard_sigmoid(Expr x) { return min(max(x + 3, 0), 6) / 6; }

Expr selu(const Exprs& x) {
  return select(x[0] > 0, x[0], expm1(x[0]) * 1.6732632423543772) * 1.0507009873554805;
}

#define TILE_FORMULA(...) [](const Exprs& x) { return __VA_ARGS__; }

using enum Rule;
using enum Widen;

constexpr auto kRows = std::to_array<Row>({
    {"add", 2, Common, WithNumber, direct<OpKind::Add>},
    {"sub", 2, Numeric, WithNumber, direct<OpKind::Sub>},
    {"mul", 2, Common, WithNumber, direct<OpKind::Mul>},
    {"div", 2, Floating, WithNumber, direct<OpKind::Div>},
    {"floor_divide", 2, Numeric, Always, floor_divide},
    {"trunc_divide", 2, Numeric, WithNumber, trunc_divide},
    {"remainder", 2, Numeric, Always, remainder},
    {"fmod", 2, Numeric, Never, direct<OpKind::Rem>},
    {"pow", 2, Numeric, Always, power},
    {"neg", 1, Numeric, Never, direct<OpKind::Neg>},
    {"abs", 1, Numeric, Never, direct<OpKind::Abs>},
    {"sign", 1, Common, Never, sign},
    {"square", 1, Numeric, Never, TILE_FORMULA(x[0] * x[0])},
    {"reciprocal", 1, Floating, Never, TILE_FORMULA(1 / x[0])},
    {"minimum", 2, Common, Never, direct<OpKind::Min>},
    {"maximum", 2, Common, Never, direct<OpKind::Max>},
    {"fmin", 2, Common, Never, ignoring_nan<OpKind::Min>},
    {"fmax", 2, Common, Never, ignoring_nan<OpKind::Max>},
    {"clamp", 3, Common, Never, TILE_FORMULA(min(max(x[0], x[1]), x[2]))},
    {"add_scaled", 3, Numeric, Always, TILE_FORMULA(x[0] + x[1] * x[2])},
    {"addcmul", 4, Numeric, Always, TILE_FORMULA(x[0] + x[3] * x[1] * x[2])},
    {"addcdiv", 4, Floating, Always, TILE_FORMULA(x[0] + x[3] * x[1] / x[2])},
    {"lerp", 3, Floating, Always, lerp},
    {"nan_to_num", 4, Floating, Never, nan_to_num},

    {"floor", 1, Numeric, Never, rounding<OpKind::Floor>},
    {"ceil", 1, Numeric, Never, rounding<OpKind::Ceil>},
    {"trunc", 1, Numeric, Never, rounding<OpKind::Trunc>},
    {"round", 1, Numeric, Never, rounding<OpKind::Round>},
    // (x, a power of ten)
    {"round_to_fraction", 2, Floating, Always,
     TILE_FORMULA((x[0] * x[1]).apply(OpKind::Round) / x[1])},
    {"round_to_multiple", 2, Floating, Always,
     TILE_FORMULA((x[0] / x[1]).apply(OpKind::Round) * x[1])},
    {"binary_fraction", 1, Floating, Always, TILE_FORMULA(binary_fraction(x[0]))},
    {"binary_exponent", 1, Floating, Always, TILE_FORMULA(binary_exponent(x[0]))},
    {"nextafter", 2, Floating, Never, TILE_FORMULA(next_after(x[0], x[1]))},
    {"frac", 1, Floating, Never, TILE_FORMULA(x[0] - x[0].apply(OpKind::Trunc))},

    {"sqrt", 1, Floating, Never, direct<OpKind::Sqrt>},
    {"rsqrt", 1, Floating, Never, direct<OpKind::Rsqrt>},
    {"exp", 1, Floating, Never, direct<OpKind::Exp>},
    {"exp2", 1, Floating, Never, direct<OpKind::Exp2>},
    {"expm1", 1, Floating, Never, direct<OpKind::Expm1>},
    {"log", 1, Floating, Never, direct<OpKind::Log>},
    {"log2", 1, Floating, Never, direct<OpKind::Log2>},
    {"log10", 1, Floating, Always, TILE_FORMULA(log(x[0]) * std::numbers::log10e)},
    {"log1p", 1, Floating, Never, direct<OpKind::Log1p>},
    {"logaddexp", 2, Floating, Always, log_add_exp},
    {"logaddexp2", 2, Floating, Always, log_add_exp2},
    {"sin", 1, Floating, Never, direct<OpKind::Sin>},
    {"cos", 1, Floating, Never, direct<OpKind::Cos>},
    {"tan", 1, Floating, Always, TILE_FORMULA(x[0].apply(OpKind::Sin) / x[0].apply(OpKind::Cos))},
    {"tanh", 1, Floating, Never, direct<OpKind::Tanh>},
    {"sinh", 1, Floating, Always, TILE_FORMULA(hyperbolic_sine(x[0]))},
    {"cosh", 1, Floating, Always, TILE_FORMULA(half_exp(x[0]) + half_exp(-x[0]))},
    {"asinh", 1, Floating, Always, TILE_FORMULA(area_sine(x[0]))},
    {"acosh", 1, Floating, Always, TILE_FORMULA(area_cosine(x[0]))},
    {"atanh", 1, Floating, Always, TILE_FORMULA((log1p(x[0]) - log1p(-x[0])) * 0.5)},
    {"asin", 1, Floating, Always, TILE_FORMULA(angle(x[0], other_leg(x[0])))},
    {"acos", 1, Floating, Always, TILE_FORMULA(angle(other_leg(x[0]), x[0]))},
    {"atan", 1, Floating, Always, TILE_FORMULA(angle(x[0], x[0].like(1)))},
    {"atan2", 2, Floating, Always, TILE_FORMULA(angle(x[0], x[1]))},
    {"hypot", 2, Floating, Always, TILE_FORMULA(hypotenuse(x[0], x[1]))},
    {"sinc", 1, Floating, Always, sinc},
    {"logit", 1, Floating, Always, TILE_FORMULA(log(x[0] / (1 - x[0])))},
    {"xlogy", 2, Floating, Always, TILE_FORMULA(times_log(x[0], x[1], log(x[1])))},
    {"xlog1py", 2, Floating, Always, TILE_FORMULA(times_log(x[0], x[1], log1p(x[1])))},
    {"deg2rad", 1, Floating, Always, TILE_FORMULA(x[0] * (std::numbers::pi / 180))},
    {"rad2deg", 1, Floating, Always, TILE_FORMULA(x[0] * (180 / std::numbers::pi))},
    {"copysign", 2, Floating, Always, TILE_FORMULA(copy_sign(x[0], x[1]))},
    {"heaviside", 2, Common, Never,
     TILE_FORMULA(select(equal(x[0], 0), x[1], select(x[0] > 0, 1, x[0].like(0))))},
    {"erfc", 1, Floating, Always, TILE_FORMULA(complementary_error(x[0]))},
    {"erfinv", 1, Floating, Always, TILE_FORMULA(inverse_error(x[0]))},
    {"erf", 1, Floating, Never, direct<OpKind::Erf>},
    {"erfcx", 1, Floating, Always, TILE_FORMULA(scaled_complementary_error(x[0]))},
    {"ndtr", 1, Floating, Always, TILE_FORMULA(normal_probability(x[0]))},
    {"log_ndtr", 1, Floating, Always, TILE_FORMULA(log_normal_probability(x[0]))},
    {"ndtri", 1, Floating, Always, TILE_FORMULA(normal_quantile(x[0]))},
    {"entr", 1, Floating, Always, entropy},
    {"lgamma", 1, Floating, Always, TILE_FORMULA(log_gamma(x[0]))},
    {"digamma", 1, Floating, Always, TILE_FORMULA(digamma(x[0]))},
    {"trigamma", 1, Floating, Always, TILE_FORMULA(trigamma(x[0]))},
    {"i0", 1, Floating, Always, TILE_FORMULA(bessel_i(0, x[0], false))},
    {"i0e", 1, Floating, Always, TILE_FORMULA(bessel_i(0, x[0], true))},
    {"i1", 1, Floating, Always, TILE_FORMULA(bessel_i(1, x[0], false))},
    {"i1e", 1, Floating, Always, TILE_FORMULA(bessel_i(1, x[0], true))},
    {"angle", 1, Floating, Never,
     TILE_FORMULA(select(is_nan(x[0]), x[0], select(x[0] < 0, std::numbers::pi, x[0].like(0))))},

    {"relu", 1, Numeric, Never, TILE_FORMULA(max(x[0], 0))},
    {"leaky_relu", 2, Floating, Always, TILE_FORMULA(select(x[0] > 0, x[0], x[0] * x[1]))},
    {"elu", 2, Floating, Always, TILE_FORMULA(select(x[0] > 0, x[0], expm1(x[0]) * x[1]))},
    {"sigmoid", 1, Floating, Always, TILE_FORMULA(1 / (1 + exp(-x[0])))},
    {"logsigmoid", 1, Floating, Always, TILE_FORMULA(min(x[0], 0) - log1p(exp(-abs(x[0]))))},
    {"silu", 1, Floating, Always, TILE_FORMULA(x[0] / (1 + exp(-x[0])))},
    {"mish", 1, Floating, Always, TILE_FORMULA(x[0] * tanh(log1p(exp(x[0]))))},
    {"selu", 1, Floating, Always, selu},
    {"celu", 2, Floating, Always, TILE_FORMULA(select(x[0] > 0, x[0], expm1(x[0] / x[1]) * x[1]))},
    {"hardsigmoid", 1, Floating, Always, TILE_FORMULA(hard_sigmoid(x[0]))},
    {"hardswish", 1, Floating, Always, TILE_FORMULA(x[0] * hard_sigmoid(x[0]))},
    {"hardshrink", 2, Floating, Never, TILE_FORMULA(select(abs(x[0]) <= x[1], 0, x[0]))},
    {"softshrink", 2, Floating, Always, TILE_FORMULA(x[0] - min(max(x[0], -x[1]), x[1]))},
    {"softsign", 1, Floating, Always, TILE_FORMULA(x[0] / (1 + abs(x[0])))},
    {"gelu", 1, Floating, Always, gelu},
    {"gelu_tanh", 1, Floating, Always, gelu_tanh},
    {"softplus", 3, Floating, Always, softplus},

    // (the gradient, the result)
    {"sigmoid_backward", 2, Floating, Always, TILE_FORMULA(x[0] * (1 - x[1]) * x[1])},
    {"tanh_backward", 2, Floating, Always, TILE_FORMULA(x[0] * (1 - x[1] * x[1]))},
    // (the gradient, the input)
    {"silu_backward", 2, Floating, Always, TILE_FORMULA(x[0] * silu_slope(x[1]))},
    {"gelu_backward", 2, Floating, Always, TILE_FORMULA(x[0] * gelu_slope(x[1]))},
    {"gelu_tanh_backward", 2, Floating, Always, TILE_FORMULA(x[0] * gelu_tanh_slope(x[1]))},

    {"eq", 2, Compare, Never, direct<OpKind::Eq>},
    {"ne", 2, Compare, Never, direct<OpKind::Ne>},
    {"lt", 2, Compare, Never, direct<OpKind::Lt>},
    {"le", 2, Compare, Never, direct<OpKind::Le>},
    {"gt", 2, Compare, Never, TILE_FORMULA(x[0] > x[1])},
    {"ge", 2, Compare, Never, TILE_FORMULA(x[0] >= x[1])},
    {"isnan", 1, Compare, Never, TILE_FORMULA(is_nan(x[0]))},
    {"signbit", 1, Compare, Always, TILE_FORMULA(sign_bit(x[0]))},
    {"isinf", 1, Compare, Never, is_infinite},
    {"isfinite", 1, Compare, Never, is_finite},

    {"bitwise_and", 2, Bitwise, Never, direct<OpKind::And>},
    {"bitwise_or", 2, Bitwise, Never, direct<OpKind::Or>},
    {"bitwise_xor", 2, Bitwise, Never, direct<OpKind::Xor>},
    {"bitwise_not", 1, Bitwise, Never, direct<OpKind::Not>},
    {"bitwise_left_shift", 2, Bitwise, Always, shift<OpKind::Shl>},
    {"bitwise_right_shift", 2, Bitwise, Always, shift<OpKind::Shr>},
    {"logical_and", 2, Logical, Never, direct<OpKind::And>},
    {"logical_or", 2, Logical, Never, direct<OpKind::Or>},
    {"logical_xor", 2, Logical, Never, direct<OpKind::Xor>},
    {"logical_not", 1, Logical, Never, direct<OpKind::Not>},
});

#undef TILE_FORMULA

DType meeting_dtype(const Tracer& tracer, const Row& row, const Operands& operands) {
  if (row.rule == Logical) return DType::Bool;
  const DType dtype = result_dtype(operands);
  const bool weak = all_weak(operands);
  if (row.rule == Floating && !is_float(dtype)) return weak ? DType::F64 : DType::F32;
  const bool is_bit_logic = row.rule == Bitwise && row.widen == Never;
  if (weak && dtype == DType::Bool && !is_bit_logic) return tracer.options().index_dtype;
  if ((row.rule == Numeric && dtype == DType::Bool) ||
      (row.rule == Bitwise && (is_float(dtype) || (dtype == DType::Bool && !is_bit_logic)))) {
    throw UserError("TypeInferenceError", cat(row.name, " does not take ", name_of(dtype), "."));
  }
  // `tile.index < n` must hold for a 64-bit `n`, whatever the index dtype is.
  const auto is_long = [](Operand x) { return x.weak && x.dtype() == DType::I64; };
  const bool needs_long = dtype == DType::I32 && std::ranges::any_of(operands, is_long);
  return row.rule == Compare && needs_long ? DType::I64 : dtype;
}

DType computing_dtype(const Row& row, const Operands& operands, DType meeting) {
  if (meeting == DType::Bool) {
    return row.rule == Bitwise || row.rule == Logical ? meeting : DType::I32;
  }
  if (is_float8(meeting)) return widened(meeting);  // So that `cast` does the rounding.
  const bool has_number = std::ranges::any_of(operands, &Operand::weak);
  return row.widen == Always || (row.widen == WithNumber && has_number) ? widened(meeting)
                                                                        : meeting;
}

Shape common_shape(const Tracer& tracer, const Operands& operands) {
  Shape shape;
  for (const Operand& operand : operands) shape = broadcast_shapes(tracer, shape, operand.shape());
  return shape;
}

// An elementwise op takes a scalar as it is.
Value* spread(Tracer& tracer, Operand x, const Shape& shape) {
  return x.rank() == 0 ? x.value : broadcast_to(tracer, x, shape).value;
}

}  // namespace

Operand pointwise(Tracer& tracer, std::string_view name, const Operands& operands) {
  const auto* row = std::ranges::find(kRows, name, &Row::name);
  TILE_CHECK(row != kRows.end() && row->arity == operands.size(), "no such op: ", name);
  const DType meeting = meeting_dtype(tracer, *row, operands);
  const DType computing = computing_dtype(*row, operands, meeting);
  const Shape shape = common_shape(tracer, operands);
  Builder builder = tracer.builder();
  Exprs terms;
  for (const Operand& operand : operands) {
    const Operand met = operand.weak ? operand : cast(tracer, operand, meeting);
    terms.push_back({&builder, spread(tracer, cast(tracer, met, computing), shape)});
  }
  const Operand computed{row->formula(terms).value};
  const Operand result = cast(tracer, computed, row->rule == Compare ? DType::Bool : meeting);
  return {broadcast_to(tracer, result, shape).value, all_weak(operands)};
}

Operand where(Tracer& tracer, Operand condition, Operand a, Operand b) {
  if (condition.dtype() != DType::Bool) {
    throw UserError("TypeInferenceError",
                    cat("A condition must be bool, not ", name_of(condition.dtype()), "."));
  }
  const DType promoted = result_dtype({a, b});
  const DType dtype = all_weak({a, b}) ? default_dtype(promoted) : promoted;
  const Shape shape = common_shape(tracer, {condition, a, b});
  const Values operands{spread(tracer, condition, shape),
                        spread(tracer, cast(tracer, a, dtype), shape),
                        spread(tracer, cast(tracer, b, dtype), shape)};
  return {tracer.builder().apply(OpKind::Select, operands)};
}

Operand cast(Tracer& tracer, Operand x, DType dtype) {
  Builder b = tracer.builder();
  if (dtype == DType::F8E4M3 && x.dtype() != dtype && tracer.options().saturates_e4m3) {
    constexpr double kLargest = 448;
    x.value = max(min(Expr{&b, x.value}.to(DType::F32), kLargest), -kLargest).value;
  }
  return {b.cast(x.value, dtype)};
}

Operand bitcast(Tracer& tracer, Operand x, DType dtype) {
  if (x.dtype() == dtype) return {x.value};
  if (bytes_of(x.dtype()) != bytes_of(dtype) || dtype == DType::Bool) {
    throw Unsupported(cat("Cannot view ", name_of(x.dtype()), " as ", name_of(dtype), "."));
  }
  if (x.dtype() == DType::Bool) return bitcast(tracer, cast(tracer, x, DType::U8), dtype);
  return {tracer.builder().value(OpKind::Bitcast, {x.value}, x.value->type.with(dtype))};
}

Operand item(Tracer& tracer, Operand x) {
  if (std::ranges::any_of(x.shape(), &Dim::is_axis)) {
    throw UserError("ShapeMismatch",
                    cat("One number is needed here, not a value of shape ",
                        tracer.describe(x.shape()), ". Choose lane by lane with torch.where."));
  }
  DType dtype = is_float(x.dtype()) ? DType::F64 : x.dtype();
  if (is_int(dtype) && dtype != DType::I32) dtype = bytes_of(dtype) < 4 ? DType::I32 : DType::I64;
  return {cast(tracer, reshape(tracer, x, {}), dtype).value, true};
}

}  // namespace tile::trace
