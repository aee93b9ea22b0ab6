// Dots that each warp does alone.
#include "codegen/gpu/layout/warp_dots.h"

#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/lower/lowering.h"

namespace tile {
namespace {

// Pieces are read together before any is used: short of registers, AMD's compiler keeps the order.
constexpr int64_t kMostPiecesRead = 8;

// Reads pieces of one matrix of a shared operand into a warp's registers. Of the matrix, dimension
// `k_dim` is K.
class PieceReader {
 public:
  PieceReader(Lowering& lowering, const Value* operand, int k_dim, const Layout& layout,
              const Exprs& matrix, const Expr& first)
      : lowering_(lowering),
        memory_(lowering.tiles(operand)),
        view_(operand),
        k_dim_(k_dim),
        matrix_(matrix),
        first_(first),
        piece_{TypeKind::Tile, operand->dtype(), Shape(2), layout} {}

  void read(const Expr& to, const Expr& outer, const Expr& k) const {
    Emitter& emit = lowering_.emit;
    const bool runs_along_k = view_.dims[matrix_.size() + k_dim_] == view_.tile.inner;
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
    const auto stored = [&](Exprs coordinates, const Expr& across, const Expr& along) {
      coordinates.push_back(k_dim_ == 1 ? across : along);
      coordinates.push_back(k_dim_ == 1 ? along : across);
      return view_.stored(coordinates);
    };
    return shared_place(view_.tile, memory_, stored(matrix_, first_ + within[0], within[1]),
                        stored(Exprs(matrix_.size(), 0), outer, k));
  }

  Lowering& lowering_;
  Expr memory_;
  SharedView view_;
  int k_dim_;
  Exprs matrix_;  // Its place in the batch.
  Expr first_;    // Of the rows or columns of the warp.
  Type piece_;
};

// `acc` and `held` are the thread's registers of this matrix. A left operand that is shared has
// none.
void multiply_matrix(Lowering& lowering, const Op* op, const WarpDot& dot, const Exprs& matrix,
                     const Expr& acc, const Expr& held) {
  Emitter& emit = lowering.emit;
  const Value* a = op->operand(0);
  const Type& type = op->result()->type;
  const int64_t outer = type.rank() - 2;
  const int64_t bands = type.size(outer) / kPieceSide / dot.warps.rows;
  const int64_t pieces = type.size(outer + 1) / kPieceSide / dot.warps.columns;
  int64_t batch = std::min(pieces, kMostPiecesRead);
  while (pieces % batch != 0) --batch;
  const int64_t steps = a->type.size(outer + 1) / dot.depth;
  const int64_t count = count_owned(dot.left, Owner::Register);
  const int64_t sum_count = count_owned(dot.sum, Owner::Register);
  const Expr warp = lowering.tiles.thread / (lowering.target.warp_size * dot.batch_warps);
  const Expr first_row = warp % dot.warps.rows * kPieceSide;
  const Expr first_column = warp / dot.warps.rows % dot.warps.columns * (pieces * kPieceSide);

  const bool is_held = a->type.is_tile();
  // Only then do a warp's first column and its later ones have no bit in common.
  const bool is_even = power_of_two_in(pieces) == pieces;
  const PieceReader right_reader(lowering, op->operand(1), 0, dot.right, matrix,
                                 is_even ? first_column : 0);
  const auto take_step = [&](const Expr& step) {
    const Expr left = is_held ? held + step * count : emit.array(a->dtype(), bands * count, "left");
    const auto read_band = [&](const Expr& band) {
      PieceReader(lowering, a, 1, dot.left, matrix, first_row)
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
}

}  // namespace

void lower_warp_dot(Lowering& lowering, const Op* op) {
  Tiles& tiles = lowering.tiles;
  const WarpDot dot(op, lowering.threads(), lowering.target);
  const Value* a = op->operand(0);
  const Type& type = op->result()->type;
  const Expr acc = tiles.owned_registers(op->operand(2), op);
  const Expr held = a->type.is_tile() ? tiles.registers(a) : Expr();
  const int64_t batch_rank = type.rank() - 2;
  const int64_t matrices =
      count_owned(select_dims(type.layout, ascending(batch_rank)), Owner::Register);
  const auto multiply = [&](const Expr& n) {
    const Expr first = n * (registers_of(type) / matrices);
    Exprs matrix;
    for (int64_t dim = 0; dim < batch_rank; ++dim)
      matrix.push_back(tiles.thread_part(type, dim) + Tiles::register_part(type, dim, first));
    multiply_matrix(lowering, op, dot, matrix, acc + first,
                    held.value ? held + n * (registers_of(a->type) / matrices) : held);
  };
  lowering.emit.unrolled(matrices, multiply, 1, "matrix");
  tiles.bind(op->result(), acc);
}

}  // namespace tile
