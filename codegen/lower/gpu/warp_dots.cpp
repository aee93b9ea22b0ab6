// Dots that each warp does alone, and the rings that all threads fill for them.
#include "codegen/schedule/warp_dots.h"

#include <numeric>

#include "codegen/lower/gpu/lowering.h"
#include "codegen/schedule/boxes.h"
#include "codegen/schedule/layouts.h"

namespace tile {
namespace {

// Reads pieces of a shared operand, whose dimension `k_dim` is K, into a warp's registers.
class PieceReader {
 public:
  PieceReader(Lowering& lowering, const Value* operand, int k_dim, const Layout& layout)
      : lowering_(lowering),
        memory_(lowering.tiles(operand)),
        view_(operand),
        k_dim_(k_dim),
        piece_{TypeKind::Tile, operand->dtype(), Shape(2), layout} {}

  void read(const Expr& to, const Expr& outer, const Expr& k) const {
    Emitter& emit = lowering_.emit;
    const bool runs_along_k = view_.dims[k_dim_] == view_.tile.inner;
    const int64_t run = run_length(piece_.layout, 1);
    if (lowering_.target.matrix_unit == MatrixUnit::MmaSync) {
      // Lane 8j + i points at row i of the 8 x 8 matrix that goes to register j.
      const Expr first = lowering_.lane() / 8 * run;
      Exprs at{Tiles::register_part(piece_, 0, first), Tiles::register_part(piece_, 1, first)};
      Expr& row = at[runs_along_k ? 0 : 1];
      row = row + lowering_.lane() % 8;
      return emit.call({"load_matrices", {runs_along_k ? 0 : 1}}, {to, address(outer, k, at)});
    }
    TILE_CHECK(runs_along_k, "this unit cannot transpose");
    emit.call({"load_shared", {run * bytes_of(piece_.dtype)}},
              {to, address(outer, k, lowering_.tiles.coordinates(piece_, 0))});
  }

 private:
  Expr address(const Expr& outer, const Expr& k, const Exprs& within) const {
    Exprs at(2);
    at[1 - k_dim_] = outer + within[0];
    at[k_dim_] = k + within[1];
    return memory_ + view_.index(at);
  }

  Lowering& lowering_;
  Expr memory_;
  SharedView view_;
  int k_dim_;
  Type piece_;
};

}  // namespace

void lower_warp_dot(Lowering& lowering, const Op* op) {
  Emitter& emit = lowering.emit;
  Tiles& tiles = lowering.tiles;
  const WarpDot dot(op, lowering.threads(), lowering.target);
  const Value* a = op->operand(0);
  const Type& type = op->result()->type;
  const int64_t bands = type.size(0) / kPieceSide / dot.row_warps;
  const int64_t pieces = type.size(1) / kPieceSide / dot.column_warps;
  const int64_t steps = a->type.size(1) / dot.depth;
  const int64_t count = count_owned(dot.left, Owner::Register);
  const int64_t sum_count = count_owned(dot.sum, Owner::Register);
  const Expr warp = tiles.thread / lowering.target.warp_size;
  const Expr first_row = warp % dot.row_warps * kPieceSide;
  const Expr first_column = warp / dot.row_warps % dot.column_warps * (pieces * kPieceSide);

  const Expr acc = tiles.owned_registers(op->operand(2), op);
  const bool is_held = a->type.is_tile();
  const Expr held = is_held ? tiles.registers(a) : Expr();
  const PieceReader right_reader(lowering, op->operand(1), 0, dot.right);
  const auto take_step = [&](const Expr& step) {
    const Expr left = is_held ? held + step * count : emit.array(a->dtype(), bands * count, "left");
    const auto read_band = [&](const Expr& band) {
      PieceReader(lowering, a, 1, dot.left)
          .read(left + band * count, first_row + band * (dot.row_warps * kPieceSide),
                step * dot.depth);
    };
    if (!is_held) emit.unrolled(bands, read_band, 1, "band");
    const auto add_piece = [&](const Expr& piece) {
      const Expr right = emit.array(a->dtype(), count, "right");
      right_reader.read(right, first_column + piece * kPieceSide, step * dot.depth);
      const auto add_band = [&](const Expr& band) {
        emit.call({"warp_dot", {count}}, {acc + (band * pieces + piece) * sum_count,
                                          left + band * (is_held ? steps * count : count), right});
      };
      emit.unrolled(bands, add_band, 1, "band");
    };
    emit.unrolled(pieces, add_piece, 1, "piece");
  };
  emit.unrolled(steps, take_step, 1, "step");
  tiles.bind(op->result(), acc);
}

void copy_to_shared(Lowering& lowering, BoxAccess box, const SharedTile& tile, const Expr& memory) {
  Emitter& emit = lowering.emit;
  Type type = tile.type.with(TypeKind::Tile);
  type.layout = coalesced_layout(type.shape, tile.inner, aligned_run(box, 16), lowering.threads(),
                                 lowering.target.warp_size);
  const auto copy_piece = [&](const Expr& i, const Expr& from, int64_t width, const Expr& live) {
    const Expr to = memory + shared_index(tile, lowering.tiles.coordinates(type, i));
    if (const int64_t bytes = width * tile.element_bytes(); bytes >= 4) {
      return emit.call({"copy_async", {bytes}}, {to, from, live});
    }
    const Expr element = emit.array(type.dtype, 1, "element");
    load_piece(emit, element, from, 1, live);
    to.set(0, element[0]);
  };
  emit.when(lowering.tiles.is_first_copy(type),
            [&] { visit_box(lowering, box, type, nullptr, copy_piece); });
}

}  // namespace tile
