#include "codegen/plan_launches.h"

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/sharing.h"
#include "codegen/config/grid_order.h"
#include "codegen/ir/rewrite.h"
#include "codegen/ir/verify.h"
#include "codegen/passes/share_loops/split_over_workspace.h"
#include "codegen/program/launch_editor.h"

namespace tile {
namespace {

// Gives the launch of what is left, which may have a further such loop.
Op* split_launch(LaunchEditor& editor, Op* launch, int64_t parts) {
  Function& kernel = editor.kernel_of(launch);
  Config& config = editor.config_of(launch);
  const Values& counts = grid_of(kernel)->operands;
  host::Symbol programs = parts;
  for (const Value* count : counts) programs = programs * editor.on_host(launch, count);
  Ints order = grid_order(config, std::ssize(counts));
  // Programs share operands with those that run the same part.
  order.push_back(std::ssize(counts));

  SplitKernel split = split_over_workspace(kernel, parts, config);
  for (const auto& [dtype, elements] : split.workspaces) {
    launch->operands.push_back(editor.allocate(launch, dtype, {programs * elements}, {1}));
  }
  Config later{.block_sizes = config.block_sizes, .reduction_loops = config.reduction_loops};
  if (has_dots(*split.rest.body)) later = config;
  later.loop_splits = accumulating_loop(split.rest) ? parts : 0;
  kernel = std::move(split.parts);
  config.loop_order = order;
  config.loop_splits = 1;
  return editor.launch(Builder::after(launch), std::move(split.rest), later, launch->operands);
}

void split_launches(LaunchEditor& editor, const Target& target) {
  for (Op* launch : editor.launches()) {
    const int64_t parts = std::min(editor.config_of(launch).loop_splits, kMostSplits);
    while (splits_over_workspace(editor.kernel_of(launch), parts, target)) {
      launch = split_launch(editor, launch, parts);
    }
  }
}

}  // namespace

Launches plan_launches(const Program& traced, std::span<const Config> configs,
                       const Target& target) {
  Launches launches{clone_host(traced), {configs.begin(), configs.end()}};
  for (const Function& kernel : traced.kernels) launches.program.kernels.push_back(clone(kernel));
  LaunchEditor editor(launches.program, launches.configs);
  split_launches(editor, target);
  verify_host(launches.program);
  return launches;
}

}  // namespace tile
