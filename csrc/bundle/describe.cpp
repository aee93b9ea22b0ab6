#include "csrc/bundle/describe.h"

#include <algorithm>

#include "codegen/ir/text.h"
#include "codegen/print/python/host_printer.h"

namespace tile {
namespace {

using Type = Signature::Type;

constexpr int kDeepest = 8;

std::string spell(Scalar value, DType dtype) {
  if (dtype == DType::Bool) return value.bits != 0 ? "True" : "False";
  return print(to_attribute(value, dtype));
}

std::string spell(const Bundle::Argument& argument, const Signature::Parameter& parameter) {
  if (const auto* tensor = std::get_if<Bundle::TensorArgument>(&argument)) {
    return cat(torch_dtype_name(tensor->dtype), "[", join(tensor->sizes, ", "), "]");
  }
  if (const auto* number = std::get_if<Scalar>(&argument)) {
    if (parameter.type != Type::ScalarType) return spell(*number, parameter.number_dtype());
    return cat("torch.", torch_dtype_name(static_cast<int32_t>(number->bits)));
  }
  const auto* text = std::get_if<std::string>(&argument);
  return text ? print(Attribute(*text)) : "None";
}

class GuardSpeller {
 public:
  GuardSpeller(const Signature& signature, const Bundle::Variant& variant, const Plan& plan)
      : signature_(signature),
        program_(plan.program),
        firsts_(first_inputs(signature, variant.example)) {}

  std::string input_guard(const Plan::Guard& guard) const {
    const auto [parameter, place, rank] = locate(guard.index);
    std::string value = spell(guard.value, parameter.number_dtype());
    if (parameter.type == Type::Tensor && place == kDType) {
      value = torch_dtype_name(static_cast<int32_t>(guard.value.bits));
    } else if (parameter.type == Type::Tensor && (place == kDeviceType || place == kDeviceIndex)) {
      return cat(parameter.name, " on the device of the first tensor");
    }
    return cat(input(guard.index), " == ", value);
  }

  std::string guard(const Plan::Guard& guard) const {
    const DType dtype = program_.steps[guard.index].to;
    const std::string text = expression(guard.index, 0);
    if (dtype != DType::Bool) return cat(text, " == ", spell(guard.value, dtype));
    return guard.value.bits != 0 ? text : cat("not (", text, ")");
  }

 private:
  struct Place {
    const Signature::Parameter& parameter;
    size_t place;  // Among the inputs of its argument.
    size_t rank;
  };

  Place locate(size_t input) const {
    const size_t index = std::ranges::upper_bound(firsts_, input) - firsts_.begin() - 1;
    return {signature_.parameters[index], input - firsts_[index],
            (firsts_[index + 1] - firsts_[index] - kFirstSize) / 2};
  }

  std::string input(size_t number) const {
    static constexpr std::array<const char*, kFirstSize> kFacts = {"ndim", "dtype", "device.type",
                                                                   "device.index", "data_ptr()"};
    const auto [parameter, place, rank] = locate(number);
    if (parameter.type != Type::Tensor) return parameter.name;
    if (place < kFirstSize) return cat(parameter.name, ".", kFacts[place]);
    const size_t dim = place - kFirstSize;
    return cat(parameter.name, dim < rank ? ".size(" : ".stride(", dim % rank, ")");
  }

  std::string expression(Plan::Slot slot, int depth) const {
    const ScalarProgram::Step& step = program_.steps[slot];
    if (step.kind == OpKind::Param) return input(step.immediate.as_int());
    if (step.kind == OpKind::Constant) return spell(step.immediate, step.to);
    if (depth == kDeepest) return "...";
    const auto operands = mapped(std::span(step.operands).first(operand_count(step.kind)),
                                 [&](Plan::Slot each) { return expression(each, depth + 1); });
    const std::string text = spell_host_op(step.kind, step.to, operands);
    return depth == 0 ? text : cat("(", text, ")");
  }

  const Signature& signature_;
  const ScalarProgram& program_;
  std::vector<size_t> firsts_;
};

}  // namespace

std::string describe_call(const Signature& signature,
                          const std::vector<Bundle::Argument>& arguments) {
  const Signature flat = signature.flattened(arguments);
  std::vector<std::string> parts;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Signature::Parameter& parameter = flat.parameters[i];
    parts.push_back(cat(parameter.name, "=", spell(arguments[i], parameter)));
  }
  return cat("(", join(parts, ", "), ")");
}

std::optional<size_t> find_other_constant(const Signature& signature,
                                          const std::vector<Bundle::Argument>& example,
                                          const std::vector<Bundle::Argument>& arguments) {
  const Signature flat = signature.flattened(example);
  // The two line up as far as the first list whose lengths differ.
  for (size_t i = 0; i < example.size(); ++i) {
    if (example[i].index() != arguments[i].index()) return i;
    const auto* number = std::get_if<Scalar>(&example[i]);
    const auto* text = std::get_if<std::string>(&example[i]);
    const bool is_constant = flat.parameters[i].kind == Operator::Kind::Constant;
    if (number && is_constant && *number != std::get<Scalar>(arguments[i])) return i;
    if (text && *text != std::get<std::string>(arguments[i])) return i;
  }
  return std::nullopt;
}

std::string broken_condition(const Signature& signature, const Bundle::Variant& variant,
                             const Plan& plan, const std::vector<Bundle::Argument>& arguments,
                             std::span<const Scalar> inputs) {
  const Signature flat = signature.flattened(variant.example);
  if (const auto other = find_other_constant(signature, variant.example, arguments)) {
    const Signature::Parameter& parameter = flat.parameters[*other];
    if (std::holds_alternative<std::monostate>(arguments[*other])) {
      return cat(parameter.name, " != None");
    }
    return cat(parameter.name, " == ", spell(variant.example[*other], parameter));
  }
  const GuardSpeller speller(flat, variant, plan);
  // In the order of the inputs, since a tensor of another rank moves all that follow it.
  std::vector<Plan::Guard> input_guards = plan.input_guards;
  std::ranges::sort(input_guards, {}, &Plan::Guard::index);
  if (const Plan::Guard* guard = first_broken(input_guards, inputs))
    return speller.input_guard(*guard);
  if (inputs.size() != plan.input_count) return "tensors of those ranks";
  std::vector<Scalar> slots(plan.program.steps.size());
  plan.program.run(inputs, slots);
  const Plan::Guard* guard = first_broken(plan.guards, slots);
  return guard ? speller.guard(*guard) : "";
}

}  // namespace tile
