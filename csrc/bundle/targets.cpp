#include "csrc/bundle/targets.h"

#include <algorithm>
#include <charconv>

#include "codegen/targets/llvm/jit.h"
#include "csrc/cache/seal.h"
#include "csrc/cuda/driver.h"

namespace tile {
namespace {

// A cubin runs on the later chips of its generation, unless a letter ties it to one. -1 if not.
int generation_rank(const std::string& exported, const std::string& arch) {
  if (exported == arch) return INT32_MAX;
  int version = 0;
  int own = 0;
  const char* end = exported.data() + exported.size();
  const bool is_plain = std::from_chars(exported.data() + 3, end, version).ptr == end;
  std::from_chars(arch.data() + 3, arch.data() + arch.size(), own);
  if (!is_plain || version < 80 || version / 10 != own / 10 || version > own) return -1;
  return gpu_target(exported).shared_bytes <= gpu_target(arch).shared_bytes ? version : -1;
}

void add_clause(std::string& text, std::string_view clause) {
  if (!clause.empty()) text += cat(text.empty() ? "" : "; ", clause);
}

TargetChoice choose_among_gpus(const Bundle& bundle) {
  TargetChoice choice;
  try {
    const Driver& driver = Driver::installed();
    for (int ordinal = 0, device = 0; driver.cuDeviceGet(&device, ordinal) == 0; ++ordinal) {
      choice = choose_cuda_target(bundle, driver.architecture(ordinal));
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
