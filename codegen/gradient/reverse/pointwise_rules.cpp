#include "codegen/gradient/reverse/pointwise_rules.h"

#include <array>
#include <numbers>

#include "codegen/ir/pointwise.h"

namespace tile::gradient {
namespace {

using enum OpKind;
using std::numbers::inv_sqrtpi, std::numbers::ln2, std::numbers::pi, std::numbers::sqrt2;

// A function stays whole, so that it can be differentiated in turn.
Expr call(std::string_view name, const Exprs& x) {
  const Values operands = mapped(x, [&](const Expr& each) { return x[0].like(each).value; });
  return {x[0].builder, find_pointwise(name, x.size()).build(*x[0].builder, operands)};
}

Expr only_where(Expr test, Expr g) { return select(test, g, 0); }

// A tie is shared, and NaN on either side passes all of it.
Expr of_extreme(Expr g, Expr own, Expr other, bool is_max) {
  return select(is_max ? own < other : own > other, 0, select(equal(own, other), g * 0.5, g));
}

Expr of_power(const Point& p) {
  const Expr base = p.x[0];
  const Expr exponent = p.x[1];
  if (p.by == 0)
    return select(equal(exponent, 0), 0, p.g * exponent * call("pow", {base, exponent - 1}));
  return p.g * select(equal(base, 0) & (exponent >= 0), 0, p.y * log(base));
}

Expr of_clamp(const Point& p) {
  const Expr x = p.x[0];
  const Expr low = p.x[1];
  const Expr high = p.x[2];
  if (p.by == 0) return only_where((x >= low) & (x <= high), p.g);
  return only_where(p.by == 1 ? (x < low) & (low < high) : (x > high) | (high < low), p.g);
}

Expr of_ignoring_nan(const Point& p, Expr first_wins) {
  const Expr is_first = first_wins | is_nan(p.x[1]);
  return only_where(p.by == 0 ? is_first : ~is_first, p.g);
}

Expr of_lerp(const Point& p) {
  return p.g * (p.by == 0 ? 1 - p.x[2] : p.by == 1 ? p.x[2] : p.x[1] - p.x[0]);
}

Expr of_times_log(const Point& p, std::string_view name, Expr argument) {
  if (p.by == 1) return p.g * p.x[0] / argument;
  return select(equal(p.x[0], 0) & (argument <= 0), 0, call(name, {p.g, p.x[1]}));
}

Expr of_sinc(const Point& p) {
  const Expr turned = p.x[0] * pi;
  return select(equal(p.x[0], 0), 0,
                p.g * (turned * turned.apply(Cos) - turned.apply(Sin)) / (turned * p.x[0]));
}

Expr of_softplus(const Point& p) {
  const Expr scaled = p.x[0] * p.x[1];
  return select(scaled > p.x[2], p.g, p.g * call("sigmoid", {scaled}));
}

Expr of_mish(const Point& p) {
  const Expr gate = tanh(log1p(exp(p.x[0])));
  return p.g * (gate + p.x[0] * call("sigmoid", {p.x[0]}) * (1 - gate * gate));
}

// The slope of I1 is I0 - I1 / x, which is 1/2 at 0. `drift` is that of a scaling.
Expr of_bessel_1(const Point& p, std::string_view zeroth, Expr drift) {
  const Expr is_tiny = abs(p.x[0]) <= (p.g.dtype() == DType::F64 ? 0x1p-52 : 0x1p-23);
  return p.g * select(is_tiny, 0.5, call(zeroth, {p.x[0]}) - p.y * (drift + 1 / p.x[0]));
}

// By its recurrence up to 10, its series there, and its reflection below 1/2.
Expr tetragamma(Expr given) {
  const Expr is_reflected = given < 0.5;
  Expr x = select(is_reflected, 1 - given, given);
  Expr sum = x.like(0);
  for (int i = 0; i < 10; ++i, x = x + 1) sum = sum - 2 / (x * x * x);
  const Expr r = 1 / (x * x);
  const Expr tail =
      0.5 + r * (-1.0 / 6 + r * (1.0 / 6 + r * (-0.3 + r * (5.0 / 6 + r * (-691.0 / 210)))));
  sum = sum - r * (1 + 1 / x + r * tail);
  const Expr sine = (given * pi).apply(Sin);
  return select(is_reflected,
                sum - (2 * pi * pi * pi) * (given * pi).apply(Cos) / (sine * sine * sine), sum);
}

Expr normal_density(Expr x) { return exp(x * x * -0.5) * (inv_sqrtpi / sqrt2); }

struct Rule {
  std::string_view name;
  Expr (*pull_back)(const Point&);
  size_t operands = 1;  // Any further ones are parameters, which PyTorch takes as numbers.
};

#define TILE_RULE(...)                                                     \
  [](const Point& p) -> Expr {                                             \
    [[maybe_unused]] const auto& [g, all, y, by] = p;                      \
    [[maybe_unused]] const Expr x = all[0];                                \
    [[maybe_unused]] const Expr own = all[by];                             \
    [[maybe_unused]] const Expr other = all[all.size() == 2 ? 1 - by : 0]; \
    return __VA_ARGS__;                                                    \
  }

constexpr auto kFlat = [](const Point&) { return Expr(); };

// By the name of an op, or of a composite.
constexpr auto kRules = std::to_array<Rule>({
    {"mul", TILE_RULE(g* other), 2},
    {"div", TILE_RULE(by == 0 ? g / all[1] : -(g * y) / all[1]), 2},
    {"fma", TILE_RULE(by == 2 ? g : g * all[1 - by]), 3},
    {"rem", TILE_RULE(by == 0 ? g : -g * (x / all[1]).apply(Trunc)), 2},
    {"remainder", TILE_RULE(by == 0 ? g : -g * call("floor_divide", all)), 2},
    {"min", TILE_RULE(of_extreme(g, own, other, false)), 2},
    {"max", TILE_RULE(of_extreme(g, own, other, true)), 2},
    {"fmin", TILE_RULE(of_ignoring_nan(p, x <= all[1])), 2},
    {"fmax", TILE_RULE(of_ignoring_nan(p, x >= all[1])), 2},
    {"abs", TILE_RULE(g* call("sign", {x}))},
    {"sqrt", TILE_RULE(g / (y * 2))},
    {"rsqrt", TILE_RULE(g*(y* y* y * -0.5))},
    {"exp", TILE_RULE(g* y)},
    {"expm1", TILE_RULE(g*(y + 1))},
    {"log", TILE_RULE(g / x)},
    {"log2", TILE_RULE(g / (x * ln2))},
    {"log10", TILE_RULE(g / (x * std::numbers::ln10))},
    {"log1p", TILE_RULE(g / (x + 1))},
    {"pow", of_power, 2},
    {"logaddexp", TILE_RULE(g / (1 + exp(other - own))), 2},
    {"logaddexp2", TILE_RULE(g / (1 + (other - own).apply(Exp2))), 2},

    {"clamp", of_clamp, 3},
    {"hardtanh", TILE_RULE(select((x <= all[1]) | (x >= all[2]), 0, g))},
    {"clamp_min", TILE_RULE(only_where(by == 0 ? x >= all[1] : x < all[1], g)), 2},
    {"clamp_max", TILE_RULE(only_where(by == 0 ? x <= all[1] : x > all[1], g)), 2},
    {"lerp", of_lerp, 3},
    {"nan_to_num", TILE_RULE(only_where(call("isfinite", {x}), g))},
    {"frac", TILE_RULE(g)},
    {"binary_fraction", TILE_RULE(g / call("binary_exponent", {x}).apply(Exp2))},
    {"copysign", TILE_RULE(select(equal(x, 0), 0, g* y / x))},

    {"sin", TILE_RULE(g* x.apply(Cos))},
    {"cos", TILE_RULE(-g* x.apply(Sin))},
    {"tan", TILE_RULE(g * (1 + y * y))},
    {"sinh", TILE_RULE(g* call("cosh", {x}))},
    {"cosh", TILE_RULE(g* call("sinh", {x}))},
    {"tanh", TILE_RULE(g * (1 - y * y))},
    {"asin", TILE_RULE(g * (1 - x * x).apply(Rsqrt))},
    {"acos", TILE_RULE(-g * (1 - x * x).apply(Rsqrt))},
    {"atan", TILE_RULE(g / (1 + x * x))},
    {"asinh", TILE_RULE(g*(x* x + 1).apply(Rsqrt))},
    {"acosh", TILE_RULE(g*(x* x - 1).apply(Rsqrt))},
    {"atanh", TILE_RULE(g / (1 - x * x))},
    {"atan2",
     TILE_RULE(select(equal(x, 0) & equal(all[1], 0), 0,
                      (by == 0 ? g : -g) * other / (x * x + all[1] * all[1]))),
     2},
    {"hypot", TILE_RULE(g*(own / y)), 2},
    {"sinc", of_sinc},

    {"logit", TILE_RULE(select((x >= 0) & (x <= 1), g / (x * (1 - x)), kNaN))},
    {"xlogy", TILE_RULE(of_times_log(p, "xlogy", all[1])), 2},
    {"xlog1py", TILE_RULE(of_times_log(p, "xlog1py", all[1] + 1)), 2},
    {"entr", TILE_RULE(-g * (1 + log(x)))},
    {"erf", TILE_RULE(g* exp(-x* x) * (2 * inv_sqrtpi))},
    {"erfc", TILE_RULE(g* exp(-x* x) * (-2 * inv_sqrtpi))},
    {"erfinv", TILE_RULE(g* exp(y* y) * (0.5 / inv_sqrtpi))},
    {"erfcx", TILE_RULE(g * (2 * x * y - 2 * inv_sqrtpi))},
    {"ndtr", TILE_RULE(g* normal_density(x))},
    {"log_ndtr", TILE_RULE(g* exp(x* x * -0.5 - y) * (inv_sqrtpi / sqrt2))},
    {"ndtri", TILE_RULE(g / normal_density(y))},
    {"lgamma", TILE_RULE(g* call("digamma", {x}))},
    {"digamma", TILE_RULE(g* call("trigamma", {x}))},
    {"trigamma", TILE_RULE(g* tetragamma(x))},
    {"i0", TILE_RULE(g* call("i1", {x}))},
    {"i0e", TILE_RULE(g*(call("i1e", {x}) - call("sign", {x}) * y))},
    {"i1", TILE_RULE(of_bessel_1(p, "i0", 0))},
    {"i1e", TILE_RULE(of_bessel_1(p, "i0e", call("sign", {x})))},

    {"relu", TILE_RULE(select(y <= 0, 0, g))},
    {"leaky_relu", TILE_RULE(by == 0 ? select(x > 0, g, g* all[1]) : select(x > 0, 0, g* x)), 2},
    {"elu", TILE_RULE(select(x > 0, g, g* all[1] * exp(x)))},
    {"selu", TILE_RULE(select(x > 0, g, g * 1.6732632423543772 * exp(x)) * 1.0507009873554805)},
    {"celu", TILE_RULE(select(x > 0, g, g* exp(x / all[1])))},
    {"sigmoid", TILE_RULE(call("sigmoid_backward", {g, y}))},
    {"logsigmoid", TILE_RULE(g* call("sigmoid", {-x}))},
    {"silu", TILE_RULE(call("silu_backward", {g, x}))},
    {"gelu", TILE_RULE(call("gelu_backward", {g, x}))},
    {"gelu_tanh", TILE_RULE(call("gelu_tanh_backward", {g, x}))},
    {"mish", of_mish},
    {"softplus", of_softplus},
    {"softsign", TILE_RULE(g / ((1 + abs(x)) * (1 + abs(x))))},
    {"hardsigmoid", TILE_RULE(only_where((x > -3) & (x < 3), g / 6))},
    {"hardswish", TILE_RULE(select(x <= -3, 0, select(x < 3, g*(x / 3 + 0.5), g)))},
    {"hardshrink", TILE_RULE(select(abs(x) <= all[1], 0, g))},
    {"softshrink", TILE_RULE(select(abs(x) <= all[1], 0, g))},
    {"nextafter", TILE_RULE(only_where(differs(x, all[1]), g))},

    {"floor", kFlat},
    {"ceil", kFlat},
    {"trunc", kFlat},
    {"round", kFlat},
    {"round_to_fraction", kFlat},
    {"round_to_multiple", kFlat},
    {"floor_divide", kFlat},
    {"binary_exponent", kFlat},
    {"sign", kFlat},
    {"angle", kFlat},
});

#undef TILE_RULE

}  // namespace

Expr pull_back(const Op& op, const Point& at) {
  const std::string_view name = op.is(Composite) ? op.attributes.text("name") : name_of(op.kind);
  const auto* rule = std::ranges::find(kRules, name, &Rule::name);
  if (rule == kRules.end())
    throw UserError("UnsupportedOperation", cat(name, " has no derivative."), op.location);
  return at.by < rule->operands ? rule->pull_back(at) : Expr();
}

}  // namespace tile::gradient
