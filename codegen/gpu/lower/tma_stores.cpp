// Each warp sends its own 16 rows of an accumulator through buffers of its own, a panel in each, so
// that no warp waits for another.
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/lower/lowering.h"

namespace tile {
namespace {

// A thread holds pairs of columns. Neighbouring rows would write theirs to the same banks, so every
// other one takes the halves of the panel the other way round.
void write_floats(Lowering& lowering, const SharedTile& tile, const Expr& buffer,
                  const Expr& lane_id, const Expr& registers) {
  Emitter& emit = lowering.emit;
  const Expr row = lane_id / 4;
  const int64_t half = tile.columns() / 2;
  const Expr swap = row / (kBankBytes / tile.panel_bytes()) % 2 * half;
  const auto write_pair = [&](const Expr& i) {
    const Expr pair = emit.array(DType::F32, 2, "pair");
    emit.unrolled(2, [&](const Expr& k) {
      pair.set(k, select(equal(swap, 0), registers[i + k], registers[(i ^ half / 2) + k]));
    });
    const Expr to =
        shared_place(tile, buffer, {row, lane_id % 4 * 2 ^ swap}, {i / 2 % 2 * 8, i / 4 * 8});
    emit.call({"store_shared", {8}}, {to, pair});
  };
  emit.unrolled(half, write_pair, 2);
}

void store_by_tma(Lowering& lowering, BoxAccess box) {
  Emitter& emit = lowering.emit;
  const Attributes& facts = box.op->attributes;
  const Type& type = box.value()->type;
  const SharedTile tile = SharedTile::for_tma_store(box.op);
  const int64_t panels = SharedTile::panels_of_tma_store(box.op);
  const int64_t buffers = facts.integer("buffers");
  const int64_t buffer_size = facts.integer("buffer_bytes") / tile.element_bytes();
  const int64_t in_panel = tile.columns() / 2;  // Of a thread's registers.
  const int64_t bands = registers_of(type) / (panels * in_panel);
  // The panels that share one fence.
  const int64_t batch = panels == buffers ? panels : 1;
  const Expr map = tensor_map(lowering, box.op, box, tile, tile.rows());
  const Expr array = lowering.tiles.registers(box.value());
  const Expr staging =
      (lowering.shared_of(box.op, type.dtype) + lowering.warp * (buffers * buffer_size))
          .named("staging");
  const Exprs first = first_of_warps(lowering, type, 1);
  const Expr lane_id =
      facts.flag("streams") ? lowering.fresh_lane_id() : lowering.lane_id().named("lane_id");
  const Expr leads = equal(lane_id, 0);
  const auto buffer = [&](const Expr& panel) { return staging + panel % buffers * buffer_size; };
  const auto write_panel = [&](const Expr& panel) {
    const Expr registers = array + panel * in_panel;
    if (type.dtype == DType::F32)
      return write_floats(lowering, tile, buffer(panel), lane_id, registers);
    const auto write = [&](const Expr& i) {
      write_square(lowering, tile, buffer(panel), lane_id, {0, i}, registers + i / 2);
    };
    emit.unrolled(tile.columns(), write, 16);
  };
  const auto send_panel = [&](const Expr& panel) {
    emit.call(facts.flag("adds") ? "tma_add" : "tma_store",
              with_coordinates(lowering, {buffer(panel), map}, box,
                               first[0] + panel / panels * (type.size(0) / bands),
                               first[1] + panel % panels * tile.columns()));
    emit.call("tma_commit");
  };
  const auto send_batch = [&](const Expr& panel) {
    emit.when(leads, [&] { emit.call({"tma_wait", {buffers - batch}}); });
    emit.call("sync_warp");
    emit.unrolled(batch, [&](const Expr& n) { write_panel(panel + n); }, 1, "n");
    emit.call("async_proxy_fence");
    emit.call("sync_warp");
    emit.when(leads,
              [&] { emit.unrolled(batch, [&](const Expr& n) { send_panel(panel + n); }, 1, "n"); });
  };
  emit.unrolled(bands * panels, send_batch, batch, "panel");
}

}  // namespace

void write_square(Lowering& lowering, const SharedTile& tile, const Expr& memory,
                  const Expr& lane_id, const Exprs& at, const Expr& registers) {
  lowering.emit.call(
      "store_matrices",
      {memory + shared_index(tile, {at[0] + lane_id % 16, at[1] + lane_id / 16 * 8}), registers});
}

void lower_tma_store(Lowering& lowering, Op* op) {
  lowering.emit.when(
      lowering.tiles(op->operands.back()), [&] { store_by_tma(lowering, {op}); },
      [&] { lower_store(lowering, op, false); });
}

}  // namespace tile
