// Each warp sends its own 16 rows of an accumulator through buffers of its own, a panel in each, so
// that no warp waits for another. Where TMA cannot take a panel, as in misaligned rows, the warp's
// threads read it back along its rows: straight from the accumulator, each store would touch eight.
#include <numeric>

#include "codegen/analysis/integers.h"
#include "codegen/gpu/layout/boxes.h"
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

class StagedStore {
 public:
  StagedStore(Lowering& lowering, BoxAccess box)
      : lowering_(lowering),
        emit_(lowering.emit),
        box_(box),
        type_(box.value()->type),
        tile_(SharedTile::for_tma_store(box.op)),
        panels_(SharedTile::panels_of_tma_store(box.op)),
        buffers_(box.op->attributes.integer("buffers")),
        buffer_size_(box.op->attributes.integer("buffer_bytes") / tile_.element_bytes()),
        bands_(registers_of(type_) / (panels_ * in_panel())),
        array_(lowering.tiles.registers(box.value())),
        staging_(
            (lowering.shared_of(box.op, type_.dtype) + lowering.warp * (buffers_ * buffer_size_))
                .named("staging")),
        first_(first_of_warps(lowering, type_, 1)),
        lane_id_(box.op->attributes.flag("streams") ? lowering.fresh_lane_id()
                                                    : lowering.lane_id().named("lane_id")) {}

  void by_tma() {
    // The panels that share one fence.
    const int64_t batch = panels_ == buffers_ ? panels_ : 1;
    const Expr map = tensor_map(lowering_, box_.op, box_, tile_, tile_.rows());
    const Expr leads = equal(lane_id_, 0);
    const auto send_panel = [&](const Expr& panel) {
      emit_.call(box_.op->attributes.flag("adds") ? "tma_add" : "tma_store",
                 with_coordinates(lowering_, {buffer(panel), map}, box_, first_row(panel),
                                  first_column(panel)));
      emit_.call("tma_commit");
    };
    const auto send_batch = [&](const Expr& panel) {
      emit_.when(leads, [&] { emit_.call({"tma_wait", {buffers_ - batch}}); });
      emit_.call("sync_warp");
      emit_.unrolled(batch, [&](const Expr& n) { write_panel(panel + n); }, 1, "n");
      emit_.call("async_proxy_fence");
      emit_.call("sync_warp");
      emit_.when(leads, [&] {
        emit_.unrolled(batch, [&](const Expr& n) { send_panel(panel + n); }, 1, "n");
      });
    };
    emit_.unrolled(bands_ * panels_, send_batch, batch, "panel");
  }

  void by_threads() {
    emit_.when(equal(lane_id_, 0), [&] { emit_.call({"tma_wait", {0}}); });
    const auto send = [&](const Expr& panel) {
      emit_.call("sync_warp");
      write_panel(panel);
      emit_.call("sync_warp");
      copy_panel(panel);
    };
    emit_.unrolled(bands_ * panels_, send, 1, "panel");
  }

 private:
  // Of a thread's registers.
  int64_t in_panel() const { return tile_.columns() / 2; }
  Expr buffer(const Expr& panel) const { return staging_ + panel % buffers_ * buffer_size_; }
  Expr first_row(const Expr& panel) const {
    return first_[0] + panel / panels_ * (type_.size(0) / bands_);
  }
  Expr first_column(const Expr& panel) const {
    return first_[1] + panel % panels_ * tile_.columns();
  }

  void write_panel(const Expr& panel) {
    const Expr registers = array_ + panel * in_panel();
    if (type_.dtype == DType::F32)
      return write_floats(lowering_, tile_, buffer(panel), lane_id_, registers);
    const auto write = [&](const Expr& i) {
      write_square(lowering_, tile_, buffer(panel), lane_id_, {0, i}, registers + i / 2);
    };
    emit_.unrolled(tile_.columns(), write, 16);
  }

  // Neighbouring threads take neighbouring pieces of a row, each as wide as is aligned and whole.
  void copy_panel(const Expr& panel) {
    constexpr int64_t kPiecesInFlight = 8;
    Tiles& tiles = lowering_.tiles;
    const int64_t width = std::gcd(aligned_run(box_, 16), known_divisor(box_.count(1)));
    const int64_t threads_in_row = std::min(tile_.columns() / width, lowering_.target.warp_size);
    const int64_t in_row = tile_.columns() / width / threads_in_row;
    const int64_t pieces = in_panel() / width;
    const int64_t batch = std::min(pieces, kPiecesInFlight);
    const Exprs own{lane_id_ / threads_in_row, lane_id_ % threads_in_row * width};
    const auto common = [&](const Expr& n) {
      return Exprs{n / in_row * (lowering_.target.warp_size / threads_in_row),
                   n % in_row * (threads_in_row * width)};
    };
    const Expr stride = box_stride(lowering_, box_, 0);
    const Expr row = first_row(panel) + own[0];
    const Expr column = first_column(panel) + own[1];
    const Expr start = box_origin(lowering_, box_) + (row * stride + column);
    const auto copy_batch = [&](const Expr& first) {
      const Expr array = emit_.array(type_.dtype, batch * width, "pieces");
      emit_.unrolled(batch, [&](const Expr& n) {
        const Expr from = shared_place(tile_, buffer(panel), own, common(first + n));
        if (width == 1) return array.set(n, from[0]);
        emit_.call({"load_shared", {width * tile_.element_bytes()}}, {array + n * width, from});
      });
      emit_.unrolled(batch, [&](const Expr& n) {
        const Exprs at = common(first + n);
        const Expr live =
            (at[0] < tiles(box_.count(0)) - row) & (at[1] < tiles(box_.count(1)) - column);
        store_piece(emit_, start + (at[0] * stride + at[1]), array, n * width, width, live);
      });
    };
    emit_.unrolled(pieces, copy_batch, batch, "piece");
  }

  Lowering& lowering_;
  Emitter& emit_;
  BoxAccess box_;
  const Type& type_;
  SharedTile tile_;
  int64_t panels_;
  int64_t buffers_;
  int64_t buffer_size_;
  int64_t bands_;
  Expr array_;
  Expr staging_;
  Exprs first_;  // The warp's row and column.
  Expr lane_id_;
};

}  // namespace

void write_square(Lowering& lowering, const SharedTile& tile, const Expr& memory,
                  const Expr& lane_id, const Exprs& at, const Expr& registers) {
  lowering.emit.call(
      "store_matrices",
      {memory + shared_index(tile, {at[0] + lane_id % 16, at[1] + lane_id / 16 * 8}), registers});
}

void lower_tma_store(Lowering& lowering, Op* op) {
  const auto without_tma = [&] {
    if (op->attributes.flag("adds")) return lower_store(lowering, op, false);
    StagedStore(lowering, {op}).by_threads();
  };
  lowering.emit.when(
      lowering.tiles(op->operands.back()), [&] { StagedStore(lowering, {op}).by_tma(); },
      without_tma);
}

}  // namespace tile
