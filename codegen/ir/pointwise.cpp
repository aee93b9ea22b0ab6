#include "codegen/ir/pointwise.h"

#include <algorithm>
#include <array>
#include <numbers>

#include "codegen/ir/special_functions.h"

namespace tile {
namespace {

template <OpKind kKind>
Expr direct(const Exprs& x) {
  return {x[0].builder, x[0].builder->apply(kKind, mapped(x, &Expr::value))};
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

Expr clamp(const Exprs& x) { return min(max(x[0], x[1]), x[2]); }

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
  const Expr way = x[1] - x[0];
  return select(abs(x[2]) < 0.5, x[0] + x[2] * way, x[1] - way * (1 - x[2]));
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

using enum Pointwise::Rule;
using enum Pointwise::Widen;

// Single ops, logic, and arithmetic whose gradient is that of its formula. Passes see through them.
constexpr auto kPlain = std::to_array<Pointwise>({
    {"add", 2, Common, WithNumber, direct<OpKind::Add>},
    {"sub", 2, Numeric, WithNumber, direct<OpKind::Sub>},
    {"mul", 2, Common, WithNumber, direct<OpKind::Mul>},
    {"div", 2, Floating, WithNumber, direct<OpKind::Div>},
    {"trunc_divide", 2, Numeric, WithNumber, trunc_divide},
    {"fmod", 2, Numeric, Never, direct<OpKind::Rem>},
    {"pow", 2, Numeric, Always, power},
    {"neg", 1, Numeric, Never, direct<OpKind::Neg>},
    {"abs", 1, Numeric, Never, direct<OpKind::Abs>},
    {"square", 1, Numeric, Never, TILE_FORMULA(x[0] * x[0])},
    {"reciprocal", 1, Floating, Never, TILE_FORMULA(1 / x[0])},
    {"minimum", 2, Common, Never, direct<OpKind::Min>},
    {"maximum", 2, Common, Never, direct<OpKind::Max>},
    {"add_scaled", 3, Numeric, Always, TILE_FORMULA(x[0] + x[1] * x[2])},
    {"addcmul", 4, Numeric, Always, TILE_FORMULA(x[0] + x[3] * x[1] * x[2])},
    {"addcdiv", 4, Floating, Always, TILE_FORMULA(x[0] + x[3] * x[1] / x[2])},

    {"floor", 1, Numeric, Never, rounding<OpKind::Floor>},
    {"ceil", 1, Numeric, Never, rounding<OpKind::Ceil>},
    {"trunc", 1, Numeric, Never, rounding<OpKind::Trunc>},
    {"round", 1, Numeric, Never, rounding<OpKind::Round>},

    {"sqrt", 1, Floating, Never, direct<OpKind::Sqrt>},
    {"rsqrt", 1, Floating, Never, direct<OpKind::Rsqrt>},
    {"exp", 1, Floating, Never, direct<OpKind::Exp>},
    {"exp2", 1, Floating, Never, direct<OpKind::Exp2>},
    {"expm1", 1, Floating, Never, direct<OpKind::Expm1>},
    {"log", 1, Floating, Never, direct<OpKind::Log>},
    {"log2", 1, Floating, Never, direct<OpKind::Log2>},
    {"log1p", 1, Floating, Never, direct<OpKind::Log1p>},
    {"sin", 1, Floating, Never, direct<OpKind::Sin>},
    {"cos", 1, Floating, Never, direct<OpKind::Cos>},
    {"tanh", 1, Floating, Never, direct<OpKind::Tanh>},
    {"deg2rad", 1, Floating, Always, TILE_FORMULA(x[0] * (std::numbers::pi / 180))},
    {"rad2deg", 1, Floating, Always, TILE_FORMULA(x[0] * (180 / std::numbers::pi))},
    {"erf", 1, Floating, Never, direct<OpKind::Erf>},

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

// On floats, each of these is traced as one `composite` op.
constexpr auto kComposites = std::to_array<Pointwise>({
    {"detach", 1, Common, Never, TILE_FORMULA(x[0])},
    {"floor_divide", 2, Numeric, Always, floor_divide},
    {"remainder", 2, Numeric, Always, remainder},
    {"sign", 1, Common, Never, sign},
    {"fmin", 2, Common, Never, ignoring_nan<OpKind::Min>},
    {"fmax", 2, Common, Never, ignoring_nan<OpKind::Max>},
    // These differ from each other, and from `maximum` and `minimum`, in the gradient at a bound.
    {"clamp", 3, Common, Never, clamp},
    {"hardtanh", 3, Common, Never, clamp},
    {"clamp_min", 2, Common, Never, direct<OpKind::Max>},
    {"clamp_max", 2, Common, Never, direct<OpKind::Min>},
    {"lerp", 3, Floating, Always, lerp},
    {"nan_to_num", 4, Floating, Never, nan_to_num},

    // (x, a power of ten)
    {"round_to_fraction", 2, Floating, Always,
     TILE_FORMULA((x[0] * x[1]).apply(OpKind::Round) / x[1])},
    {"round_to_multiple", 2, Floating, Always,
     TILE_FORMULA((x[0] / x[1]).apply(OpKind::Round) * x[1])},
    {"binary_fraction", 1, Floating, Always, TILE_FORMULA(binary_fraction(x[0]))},
    {"binary_exponent", 1, Floating, Always, TILE_FORMULA(binary_exponent(x[0]))},
    {"nextafter", 2, Floating, Never, TILE_FORMULA(next_after(x[0], x[1]))},
    {"frac", 1, Floating, Never, TILE_FORMULA(x[0] - x[0].apply(OpKind::Trunc))},

    {"log10", 1, Floating, Always, TILE_FORMULA(log(x[0]) * std::numbers::log10e)},
    {"logaddexp", 2, Floating, Always, log_add_exp},
    {"logaddexp2", 2, Floating, Always, log_add_exp2},
    {"tan", 1, Floating, Always, TILE_FORMULA(x[0].apply(OpKind::Sin) / x[0].apply(OpKind::Cos))},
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
    {"copysign", 2, Floating, Always, TILE_FORMULA(copy_sign(x[0], x[1]))},
    {"heaviside", 2, Common, Never,
     TILE_FORMULA(select(equal(x[0], 0), x[1], select(x[0] > 0, 1, x[0].like(0))))},
    {"erfc", 1, Floating, Always, TILE_FORMULA(complementary_error(x[0]))},
    {"erfinv", 1, Floating, Always, TILE_FORMULA(inverse_error(x[0]))},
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
});

#undef TILE_FORMULA

}  // namespace

Value* Pointwise::expand(Builder& builder, const Values& operands) const {
  return formula(mapped(operands, [&](Value* x) { return Expr{&builder, x}; })).value;
}

Value* Pointwise::build(Builder& builder, const Values& operands) const {
  const bool is_composite = contains(kComposites, name, &Pointwise::name);
  if (!is_composite || !is_float(operands[0]->dtype()) ||
      std::ranges::all_of(operands, is_constant))
    return expand(builder, operands);
  const Value* widest =
      std::ranges::max(operands, {}, [](const Value* x) { return x->type.rank(); });
  return builder.value(OpKind::Composite, operands, widest->type, {{"name", std::string(name)}});
}

const Pointwise& find_pointwise(std::string_view name, size_t arity) {
  const auto* row = std::ranges::find(kPlain, name, &Pointwise::name);
  if (row == kPlain.end()) {
    row = std::ranges::find(kComposites, name, &Pointwise::name);
    TILE_CHECK(row != kComposites.end(), "no such function: ", name);
  }
  TILE_CHECK(row->arity == arity, name, " takes ", row->arity, " operands");
  return *row;
}

const Pointwise& function_of(const Op& composite) {
  return find_pointwise(composite.attributes.text("name"), composite.operands.size());
}

}  // namespace tile
