#include "codegen/trace/host/symbol.h"

#include <algorithm>
#include <cmath>

#include "codegen/ir/scalar_program.h"

namespace tile::host {
namespace {

// Below this, the float that estimates an integer proves that it fits.
constexpr double kSafeMagnitude = 0x1p62;

bool is_real(const Symbol& x) { return x.dtype() == DType::F64; }

// An op as the IR means it.
Symbol build(OpKind kind, DType dtype, const Symbols& operands) {
  const auto varying = std::ranges::find_if(operands, &Symbol::builder);
  if (varying == operands.end()) {
    const std::vector<Scalar> numbers = mapped(operands, &Symbol::hint);
    return {evaluate_exactly(kind, operands.back().dtype(), dtype, numbers), dtype};
  }
  HostBuilder& builder = *varying->builder();
  Values values = mapped(operands, [&](const Symbol& x) { return x.value_in(builder); });
  return {builder, builder.apply(kind, dtype, std::move(values))};
}

Symbol cast(const Symbol& x, DType dtype) {
  return x.dtype() == dtype ? x : build(OpKind::Cast, dtype, {x});
}

Symbols cast(const Symbols& operands, DType dtype) {
  return mapped(operands, [&](const Symbol& x) { return cast(x, dtype); });
}

bool is_safe(const Symbol& estimate) {
  return static_cast<bool>(apply(OpKind::Abs, {estimate}) < Symbol::real(kSafeMagnitude));
}

std::nullopt_t leave_to_python(const Symbols& operands) {
  for (const Symbol& operand : operands) operand.specialize();
  return std::nullopt;
}

std::optional<Symbol> power(const Symbol& base, const Symbol& exponent) {
  if (!is_real(base) && exponent >= 0) {
    const int64_t count = exponent.specialize().as_int();
    return count < 64 ? exact_product(Symbols(count, base)) : leave_to_python({base});
  }
  if (!(base > 0)) return leave_to_python({base, exponent});
  const Symbol result = build(OpKind::Pow, DType::F64, cast({base, exponent}, DType::F64));
  if (std::isinf(result.hint().as_float())) return leave_to_python({base, exponent});
  return result;
}

std::optional<Symbol> shift_left(const Symbol& x, const Symbol& count) {
  const int64_t bits = count.specialize().as_int();
  return bits >= 0 && bits < 62 ? exact_product({x, int64_t{1} << bits}) : leave_to_python({x});
}

// Guards the answer.
bool is_in_domain(OpKind kind, const Symbol& last) {
  switch (kind) {
    case OpKind::Sqrt: return static_cast<bool>(last >= 0);
    case OpKind::Log:
    case OpKind::Log2: return static_cast<bool>(last > 0);
    case OpKind::Shr: return last >= 0 && last < 64;
    default: return true;
  }
}

}  // namespace

Symbol::Symbol(HostBuilder& builder, Value* value)
    : dtype_(value->dtype()), hint_(builder.hint(value)) {
  value = builder.resolve(value);
  if (is_constant(value)) return;
  builder_ = &builder;
  value_ = value;
}

Value* Symbol::value_in(HostBuilder& builder) const {
  if (!builder_) return builder.constant(hint_, dtype_);
  if (builder_ != &builder) throw Untraceable("a number comes from another call");
  return builder.resolve(value_);
}

bool Symbol::is_from_number() const {
  return builder_ != nullptr && builder_->is_from_number(builder_->resolve(value_));
}

Scalar Symbol::specialize() const {
  if (builder_) builder_->guard(value_);
  return hint_;
}

Symbol::operator bool() const {
  return (dtype_ == DType::Bool ? *this : *this != 0).specialize().bits != 0;
}

std::optional<Symbol> compute(OpKind kind, Symbols operands) {
  const bool is_logical = kind == OpKind::And || kind == OpKind::Or || kind == OpKind::Xor;
  const auto is_bool = [](const Symbol& x) { return x.dtype() == DType::Bool; };
  if (is_logical && std::ranges::all_of(operands, is_bool)) {
    return build(kind, DType::Bool, operands);
  }
  const bool has_real = std::ranges::any_of(operands, is_real);
  if (kind == OpKind::Floor || kind == OpKind::Ceil) {
    return convert(has_real ? build(kind, DType::F64, operands) : operands[0], DType::I64);
  }
  const bool gives_real =
      kind == OpKind::Div || (has_trait(kind, kFloatOnly) && kind != OpKind::Pow);
  const DType dtype = has_real || gives_real ? DType::F64 : DType::I64;
  const bool divides = kind == OpKind::Div || kind == OpKind::FloorDiv || kind == OpKind::Mod;
  if (has_real && has_trait(kind, kIntOnly)) {
    return divides ? leave_to_python(operands) : std::nullopt;
  }
  operands = cast(operands, dtype);
  if (has_trait(kind, kCompares)) return build(kind, DType::Bool, operands);
  if (kind == OpKind::Pow) return power(operands[0], operands[1]);
  if (kind == OpKind::Shl) return shift_left(operands[0], operands[1]);
  if (divides && !operands[1]) return std::nullopt;
  if (!is_in_domain(kind, operands.back())) return leave_to_python(operands);
  // Sizes stay far below 2^63, but the caller's own numbers may be anything.
  const bool may_grow = kind == OpKind::Add || kind == OpKind::Sub || kind == OpKind::Mul;
  if (may_grow && dtype == DType::I64 && std::ranges::any_of(operands, &Symbol::is_from_number) &&
      !is_safe(build(kind, DType::F64, cast(operands, DType::F64)))) {
    for (const Symbol& operand : operands) operand.specialize();
  }
  // Only -2^63 has no negative.
  const bool may_negate = kind == OpKind::Neg || kind == OpKind::Abs ||
                          (kind == OpKind::FloorDiv && !are_identical(operands[1] > 0, 1));
  if (may_negate && dtype == DType::I64 && operands[0].is_from_number() &&
      operands[0] == INT64_MIN) {
    operands.back().specialize();
  }
  return build(kind, dtype, operands);
}

std::optional<Symbol> convert(const Symbol& x, DType dtype) {
  if (is_real(x) && dtype != DType::F64 && !is_safe(x)) return leave_to_python({x});
  return cast(x, dtype);
}

std::optional<Symbol> exact_product(const Symbols& factors) {
  Symbol estimate = 1;
  for (const Symbol& factor : factors) estimate = estimate * cast(factor, DType::F64);
  return is_safe(estimate) ? std::optional(product(factors)) : leave_to_python(factors);
}

Symbol select(const Symbol& test, const Symbol& a, const Symbol& b) {
  if (test.builder() && a.dtype() == b.dtype())
    return build(OpKind::Select, a.dtype(), {test, a, b});
  return test ? a : b;
}

Symbol apply(OpKind kind, Symbols operands) {
  if (const auto result = compute(kind, std::move(operands))) return *result;
  throw Untraceable(cat("`", name_of(kind), "` has no result for these numbers"));
}

Symbol product(std::span<const Symbol> factors) {
  Symbol result = 1;
  for (const Symbol& factor : factors) result = result * factor;
  return result;
}

bool are_identical(const Symbol& a, const Symbol& b) {
  const Symbol test = a == b;
  return !test.builder() && test;
}

std::string formula_of(const Symbol& x) {
  const Symbol simplest = x.simplest();
  HostBuilder* builder = simplest.builder();
  if (!builder) return cat(x.hint().bits);
  Values inputs;
  for (const Value* argument : builder->program().arguments()) {
    std::ranges::copy(argument->op->result_values(), std::back_inserter(inputs));
  }
  ScalarProgram formula;
  ScalarProgram::Slots slots;
  formula.add(x.value_in(*builder), slots, [&](const Value* input) {
    return static_cast<int>(std::ranges::find(inputs, input) - inputs.begin());
  });
  return join(formula.steps, "; ", [](const ScalarProgram::Step& step) {
    return cat(name_of(step.kind), " ", join(step.operands, " "), " ", step.immediate.bits);
  });
}

}  // namespace tile::host
