// Loads and stores of a row that {rotates}. See the prelude's ragged.cuh.
#include <numeric>

#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/lower/lowering.h"

namespace tile {
namespace {

class RotatedRow {
 public:
  RotatedRow(Lowering& lowering, BoxAccess box, const Expr& array)
      : lowering_(lowering),
        emit_(lowering.emit),
        box_(box),
        type_(box.value()->type),
        run_(run_length(type_.layout, 0)),
        width_(piece_width(std::gcd(run_, lowering.target.vector_bytes / bytes_of(type_.dtype)),
                           type_.dtype)),
        array_(array),
        start_(box_origin(lowering, box)),
        own_(lowering.tiles.thread_part(type_, 0)),
        head_(lowering.tiles(box.head())),
        count_(max(lowering.tiles(box.count(0)), 0).to(DType::I32)) {
    if (box.mask()) count_ = select(lowering.tiles(box.mask()), count_, 0);
    body_ = (max(count_ - head_, 0) & -box.op->attributes.integer("rotates")).named("body");
  }

  void load() {
    // One instruction, ahead of the others, so that it costs no second wait for memory.
    const Expr end = emit_.call("load_ends", {start_, lowering_.lane_id(), head_, body_, count_},
                                Type::scalar(type_.dtype));
    emit_.when(is_aligned(), [&] { load_body(width_); }, [&] { load_body(1); });
    const bool is_unbroken = runs_in_span(type_.layout, 0, lowering_.target.warp_size) > 0;
    const Expr first = emit_.call("from_first_thread", {own_}, Type::scalar(DType::I32));
    const auto take_piece = [&](const Expr& i) {
      const Expr in_warp =
          is_unbroken ? has_ends(i, first, lowering_.target.warp_size * run_) : emit_.truth(true);
      emit_.when(in_warp & (body_ < count_), [&] {
        emit_.call({"take_ends", {width_}},
                   {array_ + i, end, own_ + place(i) - body_, has_ends(i, own_, 1)});
      });
    };
    emit_.unrolled(registers_of(type_), take_piece, width_);
  }

  void store() {
    const Expr in_vectors = select(is_aligned(), body_, 0);
    const auto store_vector = [&](const Expr& i) {
      store_piece(emit_, in_body(i), array_, i, width_, place(i) < in_vectors - own_);
    };
    const auto store_elements = [&](const Expr& i) {
      emit_.when((in_vectors - own_ < place(i) + 1) & (place(i) < count_ - own_), [&] {
        emit_.call({"store_rotated", {width_}},
                   {start_, array_ + i, own_ + place(i), head_, body_, count_});
      });
    };
    emit_.unrolled(registers_of(type_), store_vector, width_);
    emit_.unrolled(registers_of(type_), store_elements, width_);
  }

 private:
  Expr is_aligned() {
    if (box_.op->attributes.flag("aligns")) return emit_.truth(true);
    return emit_.call("begins_vector", {start_ + head_}, Type::scalar(DType::Bool), true);
  }

  void load_body(int64_t width) {
    const auto load_own = [&](const Expr& i) {
      load_piece(emit_, array_ + i, in_body(i), width, place(i) < body_ - own_);
    };
    emit_.unrolled(registers_of(type_), load_own, width);
  }

  Expr in_body(const Expr& i) const { return start_ + (head_ + own_) + place(i); }
  Expr place(const Expr& i) const { return Tiles::register_part(type_, 0, i); }

  // Whether some of `lanes` lanes, which begin `first` after register `i`, hold the head or tail.
  Expr has_ends(const Expr& i, const Expr& first, int64_t lanes) const {
    return (body_ - first < place(i) + lanes) & (place(i) < count_ - first);
  }

  Lowering& lowering_;
  Emitter& emit_;
  BoxAccess box_;
  const Type& type_;
  int64_t run_;
  int64_t width_;
  Expr array_;
  Expr start_;
  Expr own_;  // The thread's first lane.
  Expr head_;
  Expr count_;
  Expr body_;
};

}  // namespace

void load_rotated_row(Lowering& lowering, BoxAccess box, const Expr& array) {
  RotatedRow(lowering, box, array).load();
}

void store_rotated_row(Lowering& lowering, BoxAccess box, const Expr& array) {
  RotatedRow(lowering, box, array).store();
}

}  // namespace tile
