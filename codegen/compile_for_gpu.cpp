#include "codegen/analysis/dependence.h"
#include "codegen/gpu/lower/table.h"
#include "codegen/gpu/passes.h"
#include "codegen/gpu/schedule/dots/float_parts.h"
#include "codegen/ir/notes.h"
#include "codegen/passes/least.h"
#include "codegen/passes/pass_runner.h"
#include "codegen/passes/passes.h"
#include "codegen/pipeline.h"
#include "codegen/print/c_family/print.h"
#include "codegen/schedule_for_gpu.h"

namespace tile {

namespace {

Function run_passes(const Function& traced, const Config& config, const Target& target,
                    const PassObserver& observer, bool is_cramped) {
  Function function = specialize(traced, config, target, observer);
  const PassRunner run(function, observer);
  run("find_scans", find_scans);
  run("split_deep_dots", split_deep_dots, target);
  run("approximate_operands", approximate_operands);
  run("split_float_dots", split_float_dots, target);
  run("box_indices", box_indices);
  run("shorten_operands", shorten_operands);
  run("find_boxes", find_boxes, target);
  run("select_units", select_units, config, target);
  run("note_slow_dots", note_slow_dots, target);
  run("join_strided_boxes", join_strided_boxes);
  run("combine_factors", combine_factors);
  run("forward_stores", forward_stores);
  run("rotate_rows", rotate_rows, target);
  run("defer_reductions", defer_reductions);
  // Early, while each box's position is still a plain function of the loop indices.
  run("route_operands", route_operands, target);
  run("simplify", simplify);
  run("loosen_rows", loosen_rows);
  if (config.lag.value_or(true)) run("lag_dots", lag_dots);
  if (config.multicast > 1) run("multicast_fills", multicast_fills, config, target);
  run("prefetch_l2", prefetch_l2, config.num_stages, target);
  run("map_grid", map_grid, config, target);
  run("split_roles", split_roles);
  // After the lag, so that dots stay overlapped across the cut; after the roles, so that the
  // producer keeps one loop.
  run("split_loops", split_loops, false);
  run("simplify", simplify);
  run("find_custom_scans", find_custom_scans, target);
  if (is_cramped) run("restage_operands", restage_operands);
  run("prefetch_operands", prefetch_operands);
  if (has_op(*function.body, OpKind::Least)) {
    run("pack_ranks", pack_ranks);
    run("sift_rows", sift_rows, target);
    run("expand_least", expand_least, kMostUnrolledNetwork);
    run("simplify", simplify);
  }
  run("expand_exponentials", expand_exponentials);
  run("batch_trips", batch_trips);
  run("assign_layouts", assign_layouts, target);
  run("route_moves", route_moves, target);
  run("hoist_loads", hoist_loads);
  run("keep_packed", keep_packed, target);
  run("carry_partial_sums", carry_partial_sums);
  run("allocate_shared", allocate_shared, config, target);
  // Needs the stages: a loop may run ahead only if its rings have a slot to spare.
  run("pipeline_copies", pipeline_copies);
  run("place_awaits", place_awaits);
  run("share_barriers", share_barriers);
  run("insert_barriers", insert_barriers, target);
  run("ping_pong", ping_pong, config);
  run("budget_registers", budget_registers, target);
  return function;
}

}  // namespace

ScheduledKernel schedule_for_gpu(const Function& traced, const Config& config, const Target& target,
                                 const PassObserver& observer) {
  ScheduledKernel made{run_passes(traced, config, target, observer, false), target};
  if (!made.fits() && find_all(*made.function.body, OpKind::Stage).size() > 2)
    made.function = run_passes(traced, config, target, observer, true);
  if (made.fits() || !target.has_async_copy) return made;
  // Each ring keeps its memory for the whole kernel, but staged operands take turns in theirs.
  made.target.has_async_copy = made.target.has_tma = made.target.has_wgmma = false;
  made.function = run_passes(traced, config, made.target, observer, true);
  const auto is_exact = [&](Op* op) { return op->is(OpKind::Dot) && splits_operands(op, target); };
  if (!made.fits() && has_op(*traced.body, is_exact)) {
    // The CUDA cores need no lanes added, and no parts.
    made.target.matrix_unit = MatrixUnit::None;
    made.target.matrix_inputs = 0;
    made.function = run_passes(traced, config, made.target, observer, true);
  }
  for (Op* dot : find_all(*made.function.body, is_dot)) {
    note_slow(dot, "the rings of the operands would not fit in shared memory, so none has one",
              "lower the block sizes");
  }
  return made;
}

GpuKernel compile_for_gpu(const Function& traced, const Config& config, const Target& machine,
                          const PassObserver& observer) {
  auto [function, target] = schedule_for_gpu(traced, config, machine, observer);
  check_shared_bytes(function, target);
  GpuKernel kernel;
  kernel.arch = target.name;
  const PassRunner run(function, observer);
  run("lower_for_gpu", lower_for_gpu, target, kernel);
  run("simplify", simplify);
  run("unroll_short_loops", unroll_short_loops);
  // Last, when it is known which params are read.
  if (function.attributes.has("table_params"))
    run("read_params_from_table", read_params_from_table, kernel);
  print_gpu_source(function, target, kernel);
  return kernel;
}

}  // namespace tile
