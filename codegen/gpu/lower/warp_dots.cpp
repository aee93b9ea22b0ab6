// Dots that each warp does alone.
#include "codegen/gpu/layout/warp_dots.h"

#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/lower/lowering.h"

namespace tile {
namespace {

// Pieces are read together before any is used: short of registers, AMD's compiler keeps the order.
constexpr int64_t kMostPiecesRead = 8;

// Reads pieces of a shared operand, whose dimension `k_dim` is K, into a warp's registers.
class PieceReader {
 public:
  PieceReader(Lowering& lowering, const Value* operand, int k_dim, const Layout& layout,
              const Expr& first)
      : lowering_(lowering),
        memory_(lowering.tiles(operand)),
        view_(operand),
        k_dim_(k_dim),
        first_(first),
        piece_{TypeKind::Tile, operand->dtype(), Shape(2), layout} {}

  void read(const Expr& to, const Expr& outer, const Expr& k) const {
    Emitter& emit = lowering_.emit;
    const bool runs_along_k = view_.dims[k_dim_] == view_.tile.inner;
    const int64_t run = run_length(piece_.layout, 1);
    if (warp_unit(lowering_.target).has_ldmatrix) {
      // Thread 8j + i points at row i of the 8 x 8 matrix that goes to register j.
      const Expr first = lowering_.lane_id() / 8 * run;
      Exprs at{Tiles::register_part(piece_, 0, first), Tiles::register_part(piece_, 1, first)};
      Expr& row = at[runs_along_k ? 0 : 1];
      row = row + lowering_.lane_id() % 8;
      return emit.call({"load_matrices", {runs_along_k ? 0 : 1}}, {to, address(outer, k, at)});
    }
    TILE_CHECK(runs_along_k, "this unit cannot transpose");
    emit.call({"load_shared", {run * bytes_of(piece_.dtype)}},
              {to, address(outer, k, lowering_.tiles.coordinates(piece_, 0))});
  }

 private:
  Expr address(const Expr& outer, const Expr& k, const Exprs& within) const {
    const auto stored = [&](const Expr& across, const Expr& along) {
      return view_.stored(k_dim_ == 1 ? Exprs{across, along} : Exprs{along, across});
    };
    return shared_place(view_.tile, memory_, stored(first_ + within[0], within[1]),
                        stored(outer, k));
  }

  Lowering& lowering_;
  Expr memory_;
  SharedView view_;
  int k_dim_;
  Expr first_;  // Of the rows or columns of the warp.
  Type piece_;
};

}  // namespace

void lower_warp_dot(Lowering& lowering, const Op* op) {
  Emitter& emit = lowering.emit;
  Tiles& tiles = lowering.tiles;
  const WarpDot dot(op, lowering.threads(), lowering.target);
  const Value* a = op->operand(0);
  const Type& type = op->result()->type;
  const int64_t bands = type.size(0) / kPieceSide / dot.warps.rows;
  const int64_t pieces = type.size(1) / kPieceSide / dot.warps.columns;
  int64_t batch = std::min(pieces, kMostPiecesRead);
  while (pieces % batch != 0) --batch;
  const int64_t steps = a->type.size(1) / dot.depth;
  const int64_t count = count_owned(dot.left, Owner::Register);
  const int64_t sum_count = count_owned(dot.sum, Owner::Register);
  const Expr warp = tiles.thread / lowering.target.warp_size;
  const Expr first_row = warp % dot.warps.rows * kPieceSide;
  const Expr first_column = warp / dot.warps.rows % dot.warps.columns * (pieces * kPieceSide);

  const Expr acc = tiles.owned_registers(op->operand(2), op);
  const bool is_held = a->type.is_tile();
  const Expr held = is_held ? tiles.registers(a) : Expr();
  // Only then do a warp's first column and its later ones have no bit in common.
  const bool is_even = power_of_two_in(pieces) == pieces;
  const PieceReader right_reader(lowering, op->operand(1), 0, dot.right,
                                 is_even ? first_column : 0);
  const auto take_step = [&](const Expr& step) {
    const Expr left = is_held ? held + step * count : emit.array(a->dtype(), bands * count, "left");
    const auto read_band = [&](const Expr& band) {
      PieceReader(lowering, a, 1, dot.left, first_row)
          .read(left + band * count, band * (dot.warps.rows * kPieceSide), step * dot.depth);
    };
    if (!is_held) emit.unrolled(bands, read_band, 1, "band");
    const auto add_batch = [&](const Expr& first) {
      const Expr right = emit.array(a->dtype(), batch * count, "right");
      const auto read_piece = [&](const Expr& n) {
        right_reader.read(right + n * count,
                          (is_even ? 0 : first_column) + (first + n) * kPieceSide,
                          step * dot.depth);
      };
      const auto add_piece = [&](const Expr& n) {
        const Expr band = n % bands;
        emit.call({"warp_dot", {count}},
                  {acc + (band * pieces + first + n / bands) * sum_count,
                   left + band * (is_held ? steps * count : count), right + n / bands * count});
      };
      emit.unrolled(batch, read_piece, 1, "n");
      emit.unrolled(batch * bands, add_piece, 1, "n");
    };
    emit.unrolled(pieces, add_batch, batch, "piece");
  };
  emit.unrolled(steps, take_step, 1, "step");
  tiles.bind(op->result(), acc);
}

}  // namespace tile
