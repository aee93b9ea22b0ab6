#include "codegen/plan_launches.h"

#include "codegen/analysis/axes.h"
#include "codegen/analysis/dependence.h"
#include "codegen/analysis/sharing.h"
#include "codegen/analysis/trip_counts.h"
#include "codegen/gpu/launches/packing.h"
#include "codegen/gpu/passes.h"
#include "codegen/gpu/schedule/resources.h"
#include "codegen/ir/rewrite.h"
#include "codegen/ir/verify.h"
#include "codegen/passes/passes.h"
#include "codegen/program/launch_editor.h"
#include "codegen/program/passes.h"

namespace tile {
namespace {

// Whether programs of equal length fill the device at least once, each with an SM to itself.
// Nothing is gained by splitting those.
bool has_whole_waves(const Function& function, const Config& config, const Target& target) {
  Op* loop = accumulating_loop(function);
  return has_dots(loop->body()) && host_knows({loop}) && loop->parent->parent->is(OpKind::Grid) &&
         likely_programs(function, block_sizes_of(function, config)) > target.num_sms;
}

// The passes that give a launch workspaces change its kernel, which must therefore be its own.
void unshare_kernels(Launches& launches, const Target& target) {
  Program& program = launches.program;
  std::vector<std::optional<bool>> is_changed(program.kernels.size());
  std::vector<bool> is_taken(program.kernels.size());
  for (Op* launch : find_all(*program.body, OpKind::Launch)) {
    const int64_t number = launch->attributes.integer("kernel");
    if (!is_taken[number]) {
      is_taken[number] = true;
      continue;
    }
    const Function& kernel = program.kernels[number];
    const Config config = launches.configs[number];
    if (!is_changed[number]) {
      is_changed[number] = kernel.attributes.has("copied_operands") ||
                           kernel.attributes.has("computed_operands") ||
                           split_kernel(kernel, config, target);
    }
    if (is_changed[number] == false) continue;
    // It keeps its name, so that the copies can share their binaries.
    launch->attributes.set("kernel", std::ssize(program.kernels));
    program.kernels.push_back(clone(kernel));
    launches.configs.push_back(config);
  }
}

void split_launches(LaunchEditor& editor, const Target& target) {
  for (Op* launch : editor.launches()) {
    while (auto split = split_kernel(editor.kernel_of(launch), editor.config_of(launch), target)) {
      editor.kernel_of(launch) = std::move(split->parts);
      editor.config_of(launch) = split->parts_config;
      const host::Symbol slots = editor.on_host(launch, split->slots);
      for (const auto& [dtype, elements] : split->workspaces) {
        launch->operands.push_back(editor.allocate(launch, dtype, {slots * elements}, {1}));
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
  if (!has_whole_waves(rolled, config, target))
    return split_over_workspace(std::move(rolled), config, target);
  // Which programs come last is a matter of their order, which is therefore fixed here.
  const bool shares_both_ways = !has_chained(find_all(*rolled.body, OpKind::Dot));
  const int64_t usual_grouping = shares_both_ways ? kDefaultGrouping : 1;
  map_grid(rolled,
           {.loop_order = config.loop_order,
            .l2_grouping = config.l2_grouping > 0 ? config.l2_grouping : usual_grouping,
            .persistent = false},
           {});
  return split_over_workspace(std::move(rolled), config, target, /*is_last_wave=*/true);
}

Launches plan_launches(const Program& traced, std::span<const Config> configs,
                       const Target& target) {
  Launches launches{clone(traced), {configs.begin(), configs.end()}};
  unshare_kernels(launches, target);
  LaunchEditor editor(launches.program, launches.configs);
  pack_operands(editor, target);
  split_launches(editor, target);
  merge_launches(launches.program);
  verify_host(launches.program);
  return launches;
}

}  // namespace tile
