#include "csrc/bundle/loaded_bundle.h"

#include <algorithm>
#include <ranges>
#include <system_error>

#include "codegen/cpu/llvm/jit.h"
#include "codegen/ir/text.h"
#include "codegen/support/fork_safe_mutex.h"
#include "csrc/binary/devices.h"
#include "csrc/bundle/describe.h"
#include "csrc/bundle/targets.h"
#include "csrc/cache/files.h"
#include "csrc/cache/seal.h"
#include "csrc/runtime/make_plan.h"

namespace tile {
namespace {

constexpr size_t kMostExamplesShown = 16;

Bundle::Argument summarize(const FlatArgument& given) {
  const auto& [type, is_none, value, text] = given;
  if (is_none) return {};
  if (type.kind == Operator::Kind::String) return std::string(text);
  if (type.kind != Operator::Kind::Tensor) return std::bit_cast<Scalar>(value);
  auto* tensor = unbox<AtenTensorHandle>(value);
  int32_t dtype = 0;
  int64_t rank = 0;
  int64_t* sizes = nullptr;
  check_torch(aoti_torch_get_dtype(tensor, &dtype) | aoti_torch_get_dim(tensor, &rank) |
                  aoti_torch_get_sizes(tensor, &sizes),
              "describe a tensor");
  return Bundle::TensorArgument{dtype, Ints(sizes, sizes + rank)};
}

}  // namespace

struct LoadedBundle::Call {
  Call(const Bundle::Operator& exported, std::span<const FlatArgument> given,
       std::span<const Scalar> inputs)
      : exported(exported), signature(exported), inputs(inputs) {
    std::ranges::transform(given, std::back_inserter(arguments), summarize);
    const auto first = std::ranges::find_if(arguments, [](const auto& argument) {
      return std::holds_alternative<Bundle::TensorArgument>(argument);
    });
    if (first == arguments.end()) return;
    const auto facts = inputs.subspan(
        first_inputs(signature.flattened(arguments), arguments)[first - arguments.begin()]);
    device_type = static_cast<int32_t>(facts[kDeviceType].bits);
    ordinal = static_cast<int>(facts[kDeviceIndex].bits);
  }

  bool is_cuda() const { return device_type == aoti_torch_device_type_cuda(); }

  [[noreturn]] void refuse(std::string_view cause) const {
    throw UserError("NotExported", cat(exported.name, describe_call(signature, arguments),
                                       " was not exported", cause));
  }

  const Bundle::Operator& exported;
  Signature signature;
  std::span<const Scalar> inputs;
  std::vector<Bundle::Argument> arguments;
  int32_t device_type = aoti_torch_device_type_cpu();  // Of the first tensor.
  int ordinal = -1;
};

std::shared_ptr<LoadedBundle> LoadedBundle::open(const std::string& path) {
  auto loaded = std::make_shared<LoadedBundle>();
  loaded->path_ = path;
  try {
    loaded->bundle_ = bundle_from_bytes(read_file(path, kMaxBundleBytes));
    check_this_computer(loaded->bundle_);
  } catch (const Unreadable& error) {
    refuse(path, error.what());
  } catch (const std::system_error& error) {
    const bool is_too_large = error.code() == std::errc::file_too_large;
    refuse(path, is_too_large ? "it is larger than the limit of 1 GiB" : error.code().message());
  }
  return loaded;
}

void LoadedBundle::refuse(const std::string& path, std::string_view cause) {
  throw UserError("InvalidBundle", cat("The bundle ", path, " cannot be loaded: ", cause, "."));
}

Operator& LoadedBundle::implement(size_t index, const std::string& space) {
  const Bundle::Operator& exported = bundle_.operators.at(index);
  const Signature signature(exported);
  const auto planner = [self = shared_from_this(), &exported](
                           std::span<const FlatArgument> arguments, Invocation& invocation,
                           PlanTable& table) {
    auto plan = self->serve(Call(exported, arguments, invocation.inputs()), table);
    if (!invocation.fits(*plan)) throw InternalError("a call fails the guards that it passed");
    return plan;
  };
  return Operator::implement(space, exported.name, planner, signature.schema());
}

std::shared_ptr<const Plan> LoadedBundle::serve(const Call& call, PlanTable& table) {
  const int target = target_for(call);
  std::vector<std::pair<const Bundle::Variant*, Program>> candidates;
  std::optional<size_t> fitting;
  std::map<std::string, std::string> needs;  // Of an example's variants, the last asks the least.
  for (const Bundle::Variant& variant : call.exported.variants) {
    if (variant.target != target) continue;
    Program program = program_on_device(variant, call.ordinal);
    const Plan plan = make_plan_of_guards(program);
    const std::string broken =
        broken_condition(call.signature, variant, plan, call.arguments, call.inputs);
    needs[describe_call(call.signature, variant.example)] = broken;
    if (find_other_constant(call.signature, variant.example, call.arguments)) continue;
    if (!fitting && broken.empty()) fitting = candidates.size();
    candidates.emplace_back(&variant, std::move(program));
  }
  if (!fitting) {
    const auto line = [&](const auto& need) {
      return cat("\n  ", call.exported.name, need.first, ", which needs ", need.second);
    };
    call.refuse(cat(". For ", bundle_.targets[target].name, ", the bundle ", path_,
                    " has:", join(needs | std::views::take(kMostExamplesShown), "", line),
                    needs.size() > kMostExamplesShown ? "\n  ..." : "",
                    "\nExport it again with this call among the examples."));
  }
  // All go in at once, or a general plan would keep a faster one from ever being asked for.
  std::vector<std::shared_ptr<const Plan>> plans;
  for (const auto& [variant, program] : candidates) {
    const auto load = [&](int binary) { return executable_of(binary, call.ordinal); };
    auto plan = std::make_shared<Plan>(make_plan(program, mapped(variant->binaries, load)));
    plan->outline = variant->outline;
    plans.push_back(std::move(plan));
  }
  for (const auto& plan : plans | std::views::reverse) table.add(plan);
  return plans[*fitting];
}

int LoadedBundle::target_for(const Call& call) const {
  TargetChoice choice;
  if (call.is_cuda()) {
    choice = choose_cuda_target(bundle_, device_architecture(call.ordinal));
  } else if (call.device_type == aoti_torch_device_type_cpu()) {
    choice = choose_cpu_target(bundle_, host_features());
  }
  if (choice.target) return *choice.target;
  call.refuse(cat(" for its device, in the bundle ", path_, ": ", explain(bundle_, choice), "."));
}

std::shared_ptr<const Executable> LoadedBundle::executable_of(int binary, int ordinal) {
  {
    const auto lock = ForkSafeMutex<LoadedBundle>::share();
    const auto found = executables_.find({binary, ordinal});
    if (found != executables_.end()) return found->second;
  }
  const std::shared_ptr<const Executable> loaded = load_binary(bundle_.binaries[binary], ordinal);
  const auto lock = ForkSafeMutex<LoadedBundle>::lock();
  return executables_.try_emplace({binary, ordinal}, loaded).first->second;
}

Program program_on_device(const Bundle::Variant& variant, int ordinal) {
  Program program = parse_program(variant.program);
  for (const auto& op : program.body->ops) {
    if (op->attributes.has("device") && op->attributes.text("device") != "cpu") {
      op->attributes.set("device", cat("cuda:", ordinal));
    }
  }
  return program;
}

}  // namespace tile
