#include "csrc/bundle/targets.h"

#include <algorithm>

#include "codegen/cpu/llvm/jit.h"
#include "csrc/binary/devices.h"
#include "csrc/cache/seal.h"
#include "csrc/cuda/capability.h"

namespace tile {
namespace {

// Higher for what suits the card better, and -1 if it cannot run it.
int generation_rank(const std::string& exported, const std::string& arch) {
  if (!runs_code_for(arch, exported)) return -1;
  return exported == arch ? INT32_MAX : capability_of(exported);
}

void add_clause(std::string& text, std::string_view clause) {
  if (!clause.empty()) text += cat(text.empty() ? "" : "; ", clause);
}

TargetChoice choose_among_gpus(const Bundle& bundle) {
  TargetChoice choice;
  try {
    for (int ordinal = 0; ordinal < device_count(); ++ordinal) {
      choice = choose_cuda_target(bundle, device_architecture(ordinal));
      if (choice.target) break;
    }
  } catch (const std::runtime_error& error) {
    choice.refusal = error.what();
  }
  return choice;
}

}  // namespace

TargetChoice choose_cpu_target(const Bundle& bundle, const std::vector<std::string>& features) {
  TargetChoice choice;
  for (int i = 0; i < std::ssize(bundle.targets); ++i) {
    const Bundle::Target& target = bundle.targets[i];
    if (target.is_cuda()) continue;
    std::vector<std::string> missing = target.features;
    std::erase_if(missing, [&](const auto& each) { return std::ranges::count(features, each); });
    if (!missing.empty()) {
      add_clause(choice.refusal, cat("this processor lacks features that the code for ",
                                     target.name, " needs: ", join(missing, ", ")));
    } else if (!choice.target ||
               target.features.size() > bundle.targets[*choice.target].features.size()) {
      choice.target = i;
    }
  }
  return choice;
}

TargetChoice choose_cuda_target(const Bundle& bundle, const std::string& arch) {
  TargetChoice choice{std::nullopt, cat("the GPU is ", arch)};
  for (int i = 0, best = -1; i < std::ssize(bundle.targets); ++i) {
    const Bundle::Target& target = bundle.targets[i];
    const int rank = target.is_cuda() ? generation_rank(target.name, arch) : -1;
    if (rank <= best) continue;
    best = rank;
    choice.target = i;
  }
  return choice;
}

void check_this_computer(const Bundle& bundle) {
  TargetChoice choice = choose_cpu_target(bundle, host_features());
  if (!choice.target && std::ranges::any_of(bundle.targets, &Bundle::Target::is_cuda)) {
    const TargetChoice on_gpu = choose_among_gpus(bundle);
    choice.target = on_gpu.target;
    add_clause(choice.refusal, on_gpu.refusal);
  }
  if (!choice.target) throw Unreadable(explain(bundle, choice));
}

std::string explain(const Bundle& bundle, const TargetChoice& choice) {
  return cat("it is for ", join(bundle.targets, ", ", [](const auto& each) { return each.name; }),
             choice.refusal.empty() ? "" : ", but ", choice.refusal);
}

}  // namespace tile
