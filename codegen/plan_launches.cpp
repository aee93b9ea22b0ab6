#include "codegen/plan_launches.h"

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/sharing.h"
#include "codegen/gpu/launches/packing.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"
#include "codegen/ir/verify.h"
#include "codegen/passes/passes.h"
#include "codegen/program/launch_editor.h"

namespace tile {
namespace {

void split_launches(LaunchEditor& editor, const Target& target) {
  for (Op* launch : editor.launches()) {
    while (auto split = split_kernel(editor.kernel_of(launch), editor.config_of(launch), target)) {
      editor.kernel_of(launch) = std::move(split->parts);
      editor.config_of(launch) = split->parts_config;
      host::Symbol programs = 1;
      for (const Value* count : grid_of(editor.kernel_of(launch))->operands) {
        programs = programs * editor.on_host(launch, count);
      }
      for (const auto& [dtype, elements] : split->workspaces) {
        launch->operands.push_back(editor.allocate(launch, dtype, {programs * elements}, {1}));
      }
      launch = editor.launch(Builder::after(launch), std::move(split->rest), split->rest_config,
                             launch->operands);
    }
  }
}

}  // namespace

std::optional<SplitKernel> split_kernel(const Function& function, const Config& config,
                                        const Target& target) {
  if (config.loop_splits <= 1 || !target.is_gpu || !target.language.empty()) return std::nullopt;
  // A row that is walked in chunks is such a loop too.
  Function rolled = clone(function);
  limit_rows(rolled, config, target);
  roll_rows(rolled, config);
  if (!splits_over_workspace(rolled, config.loop_splits, target)) return std::nullopt;
  return split_over_workspace(std::move(rolled), config);
}

Launches plan_launches(const Program& traced, std::span<const Config> configs,
                       const Target& target) {
  Launches launches{clone_host(traced), {configs.begin(), configs.end()}};
  for (const Function& kernel : traced.kernels) launches.program.kernels.push_back(clone(kernel));
  LaunchEditor editor(launches.program, launches.configs);
  pack_operands(editor, target);
  split_launches(editor, target);
  verify_host(launches.program);
  return launches;
}

}  // namespace tile
