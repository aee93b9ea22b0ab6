// Each warp copies the rows whose offsets its threads hold. One instruction takes a panel of a few
// rows, so that neighbouring threads read neighbouring bytes.
#include "codegen/gpu/layout/gathered_rows.h"

#include "codegen/gpu/lower/lowering.h"

namespace tile {

void copy_gathered_rows(Lowering& lowering, BoxAccess box, const SharedTile& tile,
                        const Expr& memory, const Expr& wanted) {
  Emitter& emit = lowering.emit;
  Tiles& tiles = lowering.tiles;
  const int64_t warp_size = lowering.target.warp_size;
  const RowHolders holders(tile.rows(), lowering.function, warp_size);
  const int64_t bytes = box.value()->op->attributes.integer("copy_bytes");
  const int64_t width = bytes / tile.element_bytes();
  const int64_t in_row = tile.panel_columns() / width;  // Threads.
  const int64_t at_once = std::min(warp_size / in_row, holders.lanes);

  const Expr lane_id = lowering.lane_id();
  const Expr warp = tiles.thread / warp_size;
  Expr takes_part = wanted;
  if (at_once * in_row < warp_size) takes_part = takes_part & (lane_id < at_once * in_row);
  if (holders.warps * warp_size < lowering.filling_threads())
    takes_part = takes_part & (warp < holders.warps);
  const Expr own_row = lane_id / in_row % at_once;
  const Expr own_column = lane_id % in_row * width;
  const Expr origin = box_origin(lowering, box) + own_column;
  const Expr offsets = tiles.registers(row_offsets_of(box.op));
  const auto oriented = [&](const Expr& row, const Expr& column) {
    return tile.inner == 1 ? Exprs{row, column} : Exprs{column, row};
  };
  const Exprs own = oriented(own_row + warp % holders.warps * holders.lanes, own_column);

  const auto copy_rows = [&](const Expr& n) {
    const Expr held = n / holders.lanes;
    const Expr holder = n % holders.lanes;
    const Expr offset =
        emit.call("shuffle", {offsets[held], own_row + holder}, Type::scalar(offsets.dtype()))
            .named("row_offset");
    const Expr row = holder + held * (holders.lanes * holders.warps);
    const auto copy_panel = [&](const Expr& column) {
      Expr live = offset >= 0;
      if (Value* count = box.count(tile.inner); constant_int(count) < tile.columns())
        live = live & (column < tiles(count) - own_column);
      Exprs operands{shared_place(tile, memory, own, oriented(row, column)),
                     origin + offset + column, live};
      if (takes_part.known() != 1) operands.push_back(takes_part);
      emit.call({"copy_async", {bytes}}, operands);
    };
    emit.unrolled(tile.columns(), copy_panel, tile.panel_columns(), "column");
  };
  emit.unrolled(holders.lanes * holders.registers, copy_rows, at_once, "n");
}

}  // namespace tile
