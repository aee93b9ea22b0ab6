// Loads and stores whose rows begin or end inside a vector. See the prelude's ragged.cuh.
#include "codegen/analysis/integers.h"
#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/lower/lowering.h"

namespace tile {
namespace {

class RaggedRows {
 public:
  RaggedRows(Lowering& lowering, BoxAccess box, const Expr& array, int64_t dim)
      : lowering_(lowering),
        emit_(lowering.emit),
        box_(box),
        type_(box.value()->type),
        array_(array),
        dim_(dim),
        run_(run_length(type_.layout, dim)) {}

  // The rows are aligned, but the count may cut a vector.
  void access_vectors(int64_t width) {
    const Expr is_cut = Expr(0) < (lowering_.tiles(box_.count(dim_)) & (width - 1));
    const auto visit = [&](const Visitor& visitor) { visit_parts(width, width, 0, visitor); };
    const bool loads = box_.op->is(OpKind::Load);
    visit([&](const Expr& i, const Expr& address, const Expr& count) {
      // Not an equality, which ptxas 13.0 folds wrongly into the clamp that made the count.
      const Expr is_whole = Expr(width - 1) < count;
      if (loads) return load_piece(emit_, array_ + i, address, width, is_whole);
      store_piece(emit_, address, array_, i, width, is_whole);
    });
    emit_.when(is_cut, [&] {
      visit([&](const Expr& i, const Expr& address, const Expr& count) {
        emit_.when((Expr(0) < count) & (count < width), [&] {
          if (loads) return emit_.call({"load_part", {width}}, {array_ + i, address, 0, count});
          emit_.call({"store_part", {width}}, {address, array_ + i, 0, count});
        });
      });
    });
  }

  void access_spans(int64_t runs) {
    const int64_t warp_size = lowering_.target.warp_size;
    const int64_t each = runs * run_;
    const Ints shape{warp_size, run_, runs};
    const Expr behind = lowering_.lane_id() * run_;
    if (!box_.op->is(OpKind::Load)) {
      return visit_parts(each, each * warp_size, behind,
                         [&](const Expr& i, const Expr& start, const Expr& count) {
                           emit_.call({"store_span", shape}, {start, array_ + i, count});
                         });
    }
    // Every load starts before the first is waited for.
    const Expr spares = emit_.array(type_.dtype, registers_of(type_) / runs, "spares");
    const Expr edges = emit_.array(type_.dtype, registers_of(type_) / each, "edges");
    for (const char* step : {"load_span", "shift_span"}) {
      visit_parts(
          each, each * warp_size + run_, behind,
          [&](const Expr& i, const Expr& start, const Expr& count) {
            const Expr begins_row = equal(lowering_.tiles.coordinates(type_, i)[dim_], behind);
            emit_.call({step, shape},
                       {array_ + i, spares + i / runs, edges + i / each, start, count, begins_row});
          });
    }
  }

 private:
  using Visitor = std::function<void(const Expr& i, const Expr& address, const Expr& count)>;

  // For every `step` registers, the part of a row that begins `behind` elements before them, and
  // how many of its `length` elements are live.
  void visit_parts(int64_t step, int64_t length, const Expr& behind, const Visitor& visit) {
    Tiles& tiles = lowering_.tiles;
    const Expr base = thread_origin(lowering_, box_, type_) + (Expr(0) - behind);
    const Expr room = tiles(box_.count(dim_)) - tiles.thread_part(type_, dim_) + behind;
    const auto visit_part = [&](const Expr& i) {
      Expr live = box_.mask() ? tiles(box_.mask()) : emit_.truth(true);
      for (int dim = 0; dim < type_.rank(); ++dim) {
        if (dim != dim_) live = live & tiles.is_live(type_, dim, box_.count(dim), i);
      }
      const Expr left = room - Tiles::register_part(type_, dim_, i);
      const Expr count = min(max(left, 0), length);
      visit(i, base + register_offset(lowering_, box_, type_, i),
            select(live, count.to(DType::I32), 0));
    };
    emit_.unrolled(registers_of(type_), visit_part, step);
  }

  Lowering& lowering_;
  Emitter& emit_;
  BoxAccess box_;
  const Type& type_;
  Expr array_;
  int64_t dim_;
  int64_t run_;
};

}  // namespace

bool access_ragged_rows(Lowering& lowering, BoxAccess box, const Expr& array) {
  const Type& type = box.value()->type;
  const Target& target = lowering.target;
  const auto dim = contiguous_dim(box);
  if (!dim || box.is_masked_by_lane() || registers_of(type) > kMostUnrolled) {
    return false;
  }
  RaggedRows rows(lowering, box, array, *dim);
  const int64_t run = run_length(type.layout, *dim);
  const int64_t width = target.vector_bytes / bytes_of(type.dtype);
  if (aligned_run(box, target.vector_bytes) == width) {
    if (run % width != 0 || is_multiple_of(box.count(*dim), width)) return false;
    rows.access_vectors(width);
    return true;
  }
  if (!goes_in_spans(box, target.warp_size)) return false;
  // Along a dimension of size 1, all threads have one address, and not those of a span.
  if (box_stride(lowering, box, *dim).known() == 0) return false;
  rows.access_spans(runs_in_span(type.layout, *dim, target.warp_size));
  return true;
}

}  // namespace tile
