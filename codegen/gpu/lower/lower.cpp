// Writes the code of one thread. A tile becomes an array of the elements that its layout gives the
// thread, and an op a loop over that array. Chains of elementwise ops share their user's loop:
//
//   %y = exp %x : f32[1024](r4*1 t128*1 r2*4)    becomes    for r in 0..8: y[r] = exp(x[r])
//
// This file has the control flow, and hands each other op to the file that lowering.h names.
#include "codegen/gpu/passes.h"

#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/lower/lowering.h"

namespace tile {
namespace {

constexpr int64_t kMostEarlyBlocks = 1024;

void lower_block(Lowering& lowering, const Block& block);

bool in_registers(const Value* value) { return !value->type.shape.empty(); }

// Copies the yielded tiles into `arrays` as if all at once, and returns the yielded scalars.
Values lower_yield(Lowering& lowering, const Block& block, const Exprs& arrays) {
  Tiles& tiles = lowering.tiles;
  const auto is_target = [&](const Expr& array) {
    return contains(lowering.emit.unwrap(arrays), lowering.emit.unwrap(array));
  };
  Values scalars;
  std::vector<std::pair<size_t, Expr>> moves;
  const Values& yielded = block.last()->operands;
  for (size_t i = 0; i < yielded.size(); ++i) {
    if (!in_registers(yielded[i])) {
      scalars.push_back(lowering.emit.unwrap(tiles(yielded[i])));
      continue;
    }
    Expr from = tiles.registers(yielded[i]);
    if (lowering.emit.unwrap(from) == lowering.emit.unwrap(arrays[i])) continue;
    if (is_target(from)) {
      from = tiles.new_array(yielded[i]);
      tiles.write(from, yielded[i]);
    }
    moves.emplace_back(i, from);
  }
  for (const auto& [i, from] : moves) {
    lowering.emit.copy(arrays[i], from, registers_of(yielded[i]->type));
  }
  return scalars;
}

// Tiles live in `arrays`; the scalars among `values` are `scalars`, in order.
void bind_all(Lowering& lowering, const Values& values, const Exprs& arrays,
              const Values& scalars) {
  auto scalar = scalars.begin();
  for (size_t i = 0; i < values.size(); ++i) {
    const Expr expr = in_registers(values[i]) ? arrays[i] : lowering.emit.wrap(*scalar++);
    lowering.tiles.bind(values[i], expr.named(values[i]->name));
  }
}

void lower_for(Lowering& lowering, ForOp loop) {
  Emitter& emit = lowering.emit;
  Tiles& tiles = lowering.tiles;
  Exprs arrays(loop.carried_count());
  Values carried;
  Values initial;
  for (size_t i = 0; i < loop.carried_count(); ++i) {
    if (in_registers(carried.emplace_back(loop.carried(i)))) {
      arrays[i] = tiles.owned_registers(loop.initial(i), loop.op);
    } else {
      initial.push_back(emit.unwrap(tiles(loop.initial(i))));
    }
  }
  const Values bounds = emit.unwrap({tiles(loop.begin()), tiles(loop.end()), tiles(loop.step())});
  Op* low =
      emit.builder().loop(bounds[0], bounds[1], bounds[2], initial,
                          [&](Builder& inside, Value* index, const Values& scalars) {
                            Values yielded;
                            emit.within(inside, [&] {
                              tiles.bind(loop.index(), emit.wrap(index).named(loop.index()->name));
                              bind_all(lowering, carried, arrays, scalars);
                              lower_block(lowering, loop.op->body());
                              yielded = lower_yield(lowering, loop.op->body(), arrays);
                            });
                            return yielded;
                          });
  // The body is already as wide as the registers allow.
  low->attributes.set("unroll", 1);
  if (loop.is_while()) low->attributes.set("while", 1);
  bind_all(lowering, loop.op->result_values(), arrays, low->result_values());
}

void lower_if(Lowering& lowering, const Op* op) {
  Exprs arrays;
  for (const Value* result : op->result_values()) {
    arrays.push_back(in_registers(result) ? lowering.tiles.new_array(result) : Expr());
  }
  const auto side = [&](size_t i) {
    return [&, i](Builder& inside) {
      Values yielded;
      lowering.emit.within(inside, [&] {
        lower_block(lowering, op->body(i));
        yielded = lower_yield(lowering, op->body(i), arrays);
      });
      return yielded;
    };
  };
  const Op* low = lowering.emit.builder().branch(
      lowering.emit.unwrap(lowering.tiles(op->operand(0))), side(0), side(1));
  bind_all(lowering, op->result_values(), arrays, low->result_values());
}

// A TMA store reads shared memory, which must outlive it.
void finish_tma_stores(Lowering& lowering) {
  if (!lowering.has(OpKind::TmaStore)) return;
  lowering.emit.when(equal(lowering.lane_id(), 0), [&] { lowering.emit.call({"tma_wait", {0}}); });
}

void lower_roles(Lowering& lowering, const Op* op) {
  Emitter& emit = lowering.emit;
  const Attributes& facts = lowering.function.attributes;
  const Ints registers = facts.has("registers") ? facts.ints("registers") : Ints();
  const bool moves_registers = !registers.empty();
  if (moves_registers) lowering.kernel.registers = registers[0];

  init_rings(lowering);
  const Expr thread = lowering.tiles.thread;
  const auto consume = [&] {
    if (moves_registers) emit.call({"take_registers", {registers[1]}});
    start_ping_pong(lowering);
    init_alternating_stages(lowering);
    lower_block(lowering, op->body(0));
    finish_tma_stores(lowering);
  };
  const auto produce = [&] {
    if (moves_registers) emit.call({"give_registers", {registers[2]}});
    lowering.tiles.thread = (thread - lowering.threads()).named("producer_thread");
    const bool alone = std::ranges::all_of(find_all(op->body(1), OpKind::Fill), [](const Op* fill) {
      return constant_int(fill->operands.back()) == 1;
    });
    const Expr works = alone ? equal(lowering.tiles.thread, 0) : emit.truth(true);
    emit.when(works, [&] {
      if (alone) lowering.tiles.thread = 0;
      lower_block(lowering, op->body(1));
      drain_rings(lowering);
    });
    attend_exchanges(lowering);
  };
  emit.when(lowering.warp < lowering.threads() / lowering.target.warp_size, consume, produce);
}

void lower_grid(Lowering& lowering, const Op* op) {
  lowering.tiles.bind(op->body().argument(0), lowering.block().named("block"));
  open_exchanges(lowering);
  if (!lowering.has_producer()) {
    init_rings(lowering);
    start_ping_pong(lowering);
  }
  lower_block(lowering, op->body());
  if (!lowering.has_producer()) finish_tma_stores(lowering);
  outlive_exchanges(lowering);
}

void lower_op(Lowering& lowering, Op* op) {
  Tiles& tiles = lowering.tiles;
  if (op->attributes.flag("mostly_idle")) return lower_mostly_idle(lowering, op);
  if (tiles.lower_pointwise(op)) return;
  switch (op->kind) {
    case OpKind::Param:
    case OpKind::Tensor:
    case OpKind::Ring:
    case OpKind::Yield: return;
    case OpKind::Arrange:
      return tiles.bind(op->result(), tiles(op->operand(0)));  // Of a shared tile.
    case OpKind::Defer: return lower_defer(lowering, op);
    case OpKind::BlockCount:
      return tiles.bind(op->result(),
                        lowering.emit.call("block_count", {}, op->result()->type, true));
    case OpKind::Barrier: return lowering.sync_tile_threads();
    case OpKind::Grid: return lower_grid(lowering, op);
    case OpKind::Roles: return lower_roles(lowering, op);
    case OpKind::For: return lower_for(lowering, {op});
    case OpKind::If: return lower_if(lowering, op);
    case OpKind::Load: return lower_load(lowering, op);
    case OpKind::Store: return lower_store(lowering, op, true);
    case OpKind::Gather:
    case OpKind::Scatter:
    case OpKind::Atomic: return lower_indexed_access(lowering, op);
    case OpKind::Assert: return lower_assert(lowering, op);
    case OpKind::Print: return lower_print(lowering, op);
    case OpKind::Asm: return lower_asm(lowering, op);
    case OpKind::Pick: return lower_pick(lowering, op);
    case OpKind::Deal: return lower_deal(lowering, op);
    case OpKind::Stage: return lower_stage(lowering, op);
    case OpKind::Convert: return lower_convert(lowering, op);
    case OpKind::Reduce: return lower_reduce(lowering, op);
    case OpKind::Scan: return lower_scan(lowering, op);
    case OpKind::Pin: return tiles.lower_pin(op);
    case OpKind::Exchange: return lower_exchange(lowering, op);
    case OpKind::Dot: return lower_dot(lowering, op);
    case OpKind::Wgmma: return lower_wgmma(lowering, op);
    case OpKind::WarpDot: return lower_warp_dot(lowering, op);
    case OpKind::CommitCopies: return lowering.emit.call("copy_commit");
    case OpKind::AwaitCopies:
      return lowering.emit.call({"copy_wait", {op->attributes.integer("leave")}});
    case OpKind::Await: return lower_await(lowering, op);
    case OpKind::Fill: return lower_fill(lowering, op);
    case OpKind::Take: return lower_take(lowering, op);
    case OpKind::Release: return lower_release(lowering, op);
    case OpKind::TmaStore: return lower_tma_store(lowering, op);
    default: throw Unsupported(cat("the GPU backend has no ", name_of(op->kind)), op->location);
  }
}

void lower_block(Lowering& lowering, const Block& block) {
  for (const auto& op : block.ops) {
    lowering.emit.builder().location = op->location;
    lower_op(lowering, op.get());
  }
}

void describe_launch(const Function& function, GpuKernel& kernel) {
  const Attributes& attributes = function.attributes;
  for (const Op* param : function.params()) kernel.params.push_back(param->result()->type);
  kernel.blocks = kernel.host.add(grid_of(function)->operand(0), function.params());
  kernel.follows_addresses = attributes.flag("follows_addresses");
  kernel.persistent = attributes.flag("persistent");
  kernel.cluster = attributes.integer("cluster", 1);
  kernel.threads = attributes.integer("threads") + attributes.integer("producer_threads", 0);
  kernel.shared_bytes = attributes.integer("shared_bytes");
}

}  // namespace

bool Lowering::branches_on(const Type& type, int64_t dim) const {
  constexpr int64_t kLeastLanes = 24;
  return runs_in_span(type.layout, dim, target.warp_size) * run_length(type.layout, dim) >=
             kLeastLanes &&
         warps_along(type.layout, dim, target.warp_size) > 1 && !has(OpKind::Wgmma) &&
         !has(OpKind::WarpDot);
}

void lower_for_gpu(Function& function, const Target& target, GpuKernel& kernel) {
  describe_launch(function, kernel);
  auto low = std::make_unique<Block>();
  const bool has_wgmma = has_op(*function.body, OpKind::Wgmma);
  // A loop that indexed an accumulator would move it out of the registers.
  Lowering lowering(function, target, kernel, *low, has_wgmma ? INT64_MAX : kMostUnrolled);
  Emitter& emit = lowering.emit;
  for (const Op* param : function.params()) {
    ValueMap map;
    lowering.tiles.bind(param->result(), emit.wrap(clone(emit.builder(), param, map)->result()));
  }
  const Type i32 = Type::scalar(DType::I32);
  lowering.tiles.thread = emit.call("thread_index", {}, i32, true).named("thread");
  lowering.after_params = low->last();
  if (target.has_dependent_launch) {
    // Each block pays for the wait, which costs a long stream of them more than it saves.
    kernel.most_early_blocks = kMostEarlyBlocks;
    emit.when(emit.call("block_count", {}, i32, true) <= kMostEarlyBlocks,
              [&] { emit.call({"wait_for_earlier_kernels"}); });
  }
  if (has_wgmma) {
    lowering.warp = emit.call("from_first_thread", {lowering.tiles.thread / target.warp_size}, i32)
                        .named("warp");
  }
  lower_block(lowering, *function.body);
  function.body = std::move(low);
}

}  // namespace tile
