#include "codegen/gpu/layout/lanes.h"
#include "codegen/gpu/passes.h"
#include "codegen/gpu/schedule/rows/wide_rows.h"
#include "codegen/ir/rewrite.h"
#include "codegen/passes/pass_runner.h"
#include "codegen/passes/passes.h"
#include "codegen/pipeline.h"
#include "codegen/source_language.h"

namespace tile {
namespace {

int64_t lanes_for(const AxisUse& use, const Target& target) {
  if (!target.language.empty()) return find_language(target.language).lanes(use);
  return target.is_gpu ? gpu_lanes_for(use, target) : use.block_size;
}

}  // namespace

Function specialize(const Function& traced, const Config& config, const Target& target,
                    const PassObserver& observer) {
  Function function = clone(traced);
  const PassRunner run(function, observer);
  if (target.is_gpu && target.language.empty()) run("spread_batches", spread_batches);
  if (target.is_gpu) run("separate_depths", separate_depths);
  // Before the axes get their lanes, of which rows need more than columns.
  if (target.has_wgmma && target.language.empty()) run("swap_operands", swap_operands);
  if (target.is_gpu) run("limit_rows", limit_rows, config, target);
  run("roll_rows", roll_rows, config);
  const int64_t blocks = loop_splits_of(traced, config, target);
  if (blocks == 1 && config.loop_splits != 1 && target.language.empty())
    run("join_loops", join_loops, config, target);
  run("bind_config", bind_config, config,
      [&](const AxisUse& use) { return lanes_for(use, target); });
  // While every mask is in place, so that a block may run a chunk that lies past a row's end.
  if (blocks > 1) run("split_over_cluster", split_over_cluster, blocks);
  // Decides the counts, so that the next pass knows which unit dimensions are live.
  run("simplify", simplify);
  run("drop_unit_dims", drop_unit_dims);
  run("widen_arithmetic", widen_arithmetic);
  run("simplify", simplify);
  return function;
}

}  // namespace tile
