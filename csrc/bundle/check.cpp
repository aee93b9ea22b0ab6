#include "csrc/bundle/check.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "csrc/binary/archive.h"
#include "csrc/bundle/signature.h"

namespace tile {
namespace {

constexpr size_t kLongestName = 1024;

void check_name(std::string_view name, std::string_view others = "_") {
  const auto is_allowed = [&](char letter) {
    return (letter > 0 && std::isalnum(letter) != 0) || others.find(letter) != others.npos;
  };
  require(!name.empty() && name.size() <= kLongestName && std::ranges::all_of(name, is_allowed),
          "a name is empty, too long, or has a character that no name has");
}

void check_dtype(int32_t code) { require(!torch_dtype_name(code).empty(), "no dtype is ", code); }

bool suits(const Binary& binary, const Bundle::Target& target) {
  return std::holds_alternative<DeviceKernel>(binary) == target.is_cuda() &&
         std::holds_alternative<GpuKernel>(binary) == target.is_simulated();
}

bool suits(const Bundle::Argument& argument, const Signature::Parameter& parameter) {
  if (std::holds_alternative<std::monostate>(argument)) return parameter.is_optional;
  using Kind = Operator::Kind;
  return std::holds_alternative<Bundle::TensorArgument>(argument) ==
             (parameter.kind == Kind::Tensor) &&
         std::holds_alternative<std::string>(argument) == (parameter.kind == Kind::String);
}

// Follows a plan as Invocation::replay would.
class VariantChecker {
 public:
  VariantChecker(const Bundle& bundle, const Bundle::Variant& variant)
      : bundle_(bundle), variant_(variant), plan_(variant.plan) {}

  void run(const Signature& signature) {
    check_index(variant_.target, bundle_.targets.size(), "target");
    check_example(signature);
    const size_t arguments = buffers_;
    check_bounds(plan_.program, plan_.input_count);
    for (const Plan::Guard& guard : plan_.input_guards) {
      check_index(guard.index, plan_.input_count, "input");
    }
    for (const Plan::Guard& guard : plan_.guards) check_slot(guard.index);
    for (const auto& step : plan_.steps) std::visit([this](const auto& x) { check(x); }, step);
    require(launches_ == variant_.binaries.size(), "a plan has more binaries than launches");
    require(plan_.results.size() == signature.result_count, "a plan has the wrong results");
    for (const Plan::Tensor& result : plan_.results) {
      check(result);
      require(std::cmp_greater_equal(result.buffer, arguments), "a plan returns an argument");
    }
  }

 private:
  void check_example(const Signature& signature) {
    const auto& example = variant_.example;
    require(std::ranges::equal(example, signature.parameters,
                               [](const auto& a, const auto& b) { return suits(a, b); }),
            "an example does not suit its schema");
    require(first_inputs(signature, example).back() == plan_.input_count,
            "a plan does not suit its example");
    for (const Bundle::Argument& argument : example) {
      if (const auto* tensor = std::get_if<Bundle::TensorArgument>(&argument)) {
        check_dtype(tensor->dtype);
        ++buffers_;
      }
    }
    require(buffers_ > 0, "an example has no tensor");
  }

  void check_slot(Plan::Slot slot) const { check_index(slot, plan_.program.steps.size(), "slot"); }

  void check(const Plan::Geometry& geometry) const {
    require(geometry.sizes.size() == geometry.strides.size(), "sizes and strides do not pair up");
    for (const Plan::Slot slot : geometry.sizes) check_slot(slot);
    for (const Plan::Slot slot : geometry.strides) check_slot(slot);
    check_slot(geometry.offset);
  }

  void check(const Plan::Tensor& tensor) const {
    check_index(tensor.buffer, buffers_, "buffer");
    if (tensor.view) check(*tensor.view);
  }

  void check(const Plan::Allocate& step) {
    check(step.geometry);
    check_dtype(step.dtype);
    const bool is_on_cpu = step.device_type == aoti_torch_device_type_cpu();
    const bool is_on_gpu = step.device_type == aoti_torch_device_type_cuda() &&
                           step.device_index == 0 && bundle_.targets[variant_.target].is_cuda();
    require(is_on_gpu || (is_on_cpu && step.device_index == -1),
            "a plan allocates on another device than its own or the CPU");
    ++buffers_;
  }

  void check(const Plan::Call& step) const {
    require(step.name.starts_with("aten::") && !step.operands.empty(), "a call is not to ATen");
    check_name(step.name, "_:");
    if (!step.overload.empty()) check_name(step.overload);
    for (const Plan::Operand& operand : step.operands) {
      if (const auto* tensor = std::get_if<Plan::Tensor>(&operand.value)) check(*tensor);
      if (const auto* number = std::get_if<Plan::Number>(&operand.value)) check_slot(number->slot);
    }
  }

  void check(const Plan::Launch& step) {
    check_index(static_cast<int64_t>(launches_), variant_.binaries.size(), "launch");
    const int index = variant_.binaries[launches_++];
    check_index(index, bundle_.binaries.size(), "binary");
    const Binary& binary = bundle_.binaries[index];
    require(suits(binary, bundle_.targets[variant_.target]) &&
                param_count(binary) == step.arguments.size(),
            "a launch does not suit its binary");
    for (const auto [slot, buffer] : step.arguments) {
      check_slot(slot);
      if (buffer != -1) check_index(buffer, buffers_, "buffer");
    }
  }

  const Bundle& bundle_;
  const Bundle::Variant& variant_;
  const Plan& plan_;
  size_t buffers_ = 0;
  size_t launches_ = 0;
};

}  // namespace

void check_bounds(const Bundle& bundle) {
  require(!bundle.targets.empty(), "it has no target");
  for (const Bundle::Target& target : bundle.targets) {
    check_name(target.name, "_-:");
    for (const std::string& feature : target.features) check_name(feature, "_-.");
    require(target.features.empty() == (target.is_cuda() || target.is_simulated()),
            "the features of ", target.name, " are wrong");
  }
  for (const Binary& binary : bundle.binaries) check_bounds(binary);
  std::set<std::string> names;
  for (const Bundle::Operator& exported : bundle.operators) {
    check_name(exported.space);
    check_name(exported.name);
    if (!exported.autocast.empty()) check_name(exported.autocast);
    const std::string name = cat(exported.space, "::", exported.name);
    require(names.insert(name).second, "it has ", name, " twice");
    const Signature signature(exported);
    for (const Bundle::Variant& variant : exported.variants) {
      VariantChecker(bundle, variant).run(signature);
    }
  }
}

}  // namespace tile
