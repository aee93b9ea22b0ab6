// Rings and bulk copies. Each slot of a ring has two barriers: `full`, on which one thread of the
// producer arrives, and `empty`, on which one lane of each consumer warp does: those of all
// the cluster's blocks, if the ring is multicast.
#include <algorithm>
#include <numeric>

#include "codegen/analysis/integers.h"
#include "codegen/lower/gpu/lowering.h"
#include "codegen/schedule/boxes.h"
#include "codegen/schedule/layouts.h"

namespace tile {
namespace {

constexpr int64_t kMostBoxRows = 256;
constexpr int kProducerBarrier = 2;

class Ring {
 public:
  Ring(Lowering& lowering, const Value* ring)
      : lowering_(lowering), op_(ring->op), cursor_(lowering.cursors.at(ring)) {}

  SharedTile tile() const { return SharedTile::of(op_); }
  int64_t stages() const { return op_->attributes.integer("stages"); }
  // How many blocks load a share of each tile.
  int64_t sharers() const {
    return op_->attributes.flag("multicast") ? lowering_.kernel.cluster : 1;
  }
  Expr slot() const { return cursor_.slot[0]; }
  Expr parity() const { return cursor_.parity[0]; }

  Expr full(const Expr& slot) const { return barriers() + slot; }
  Expr empty(const Expr& slot) const { return barriers() + stages() + slot; }
  Expr memory(const Expr& slot) const {
    const DType dtype = op_->result()->dtype();
    return lowering_.shared_of(op_, dtype).named(name("ring")) +
           slot * (tile().bytes() / bytes_of(dtype));
  }

  void advance() const {
    if (lowering_.has_producer()) {
      const Expr wraps = equal(slot(), stages() - 1);
      cursor_.parity.set(0, parity() ^ wraps.to(DType::I32));
    }
    step(cursor_.slot);
  }

  Expr next_trailing() const {
    const Expr slot = cursor_.trailing[0];
    step(cursor_.trailing);
    return slot;
  }

 private:
  std::string name(const char* part) const { return cat(op_->result()->name, "_", part); }

  Expr barriers() const {
    return lowering_.shared_at(op_->attributes.integer("barriers"), DType::U64)
        .named(name("barriers"));
  }

  void step(const Expr& cursor) const {
    const Expr slot = cursor[0];
    if (stages() > 1) cursor.set(0, lowering_.emit.select(equal(slot, stages() - 1), 0, slot + 1));
  }

  Lowering& lowering_;
  const Op* op_;
  Lowering::Cursor cursor_;
};

// The tensor map for copies of `rows` rows of one panel of `tile`. Copies with one `owner` share
// it.
Expr tensor_map(Lowering& lowering, const Op* owner, BoxAccess box, const SharedTile& tile,
                int64_t rows) {
  if (lowering.tensor_maps.contains(owner)) return lowering.tensor_maps.at(owner);
  const TensorOp tensor = box.tensor();
  const std::vector<Op*> params = lowering.function.params();
  ScalarProgram& host = lowering.kernel.host;
  TensorMapSpec& map = lowering.kernel.tensor_maps.emplace_back();
  map.pointer = static_cast<int>(std::ranges::find(params, tensor.pointer()->op) - params.begin());
  map.dtype = tensor.dtype();
  map.swizzle_bytes = static_cast<int>(tile.span());
  for (const int64_t dim : mapped_dims(box)) {
    const Value* size = tensor.size(dim);
    const ScalarProgram::Slot most = host.constant({INT32_MAX}, size->dtype());
    map.sizes.push_back(
        host.apply(OpKind::Min, size->dtype(), std::array{host.add(size, params), most}));
    if (map.box.empty()) {
      map.box.push_back(tile.panel_columns());
      continue;
    }
    map.box.push_back(std::ranges::count(box.dims(), dim) > 0 ? rows : 1);
    // The stride of a dimension of size 1 can be anything, but must be aligned here.
    map.strides.push_back(constant_int(size) == 1 ? host.constant({16}, DType::I64)
                                                  : host.add(tensor.stride(dim), params));
  }
  Value* param = Builder::before(lowering.after_params)
                     .value(OpKind::Param, {}, Type::pointer(DType::U8), {{"tensor_map", 1}});
  return lowering.tensor_maps[owner] =
             lowering.emit.wrap(param).named(tensor.op->result()->name + "_map");
}

// Appends the coordinates of a copy that starts this far into the box.
Exprs with_coordinates(Lowering& lowering, Exprs operands, BoxAccess box, const Expr& row,
                       const Expr& column) {
  const Ints dims = mapped_dims(box);
  for (const int64_t dim : dims) {
    const Expr shift = dim == dims[0] ? column : std::ranges::count(box.dims(), dim) > 0 ? row : 0;
    operands.push_back(lowering.tiles(box.origin(dim)).to(DType::I32) + shift);
  }
  return operands;
}

void fill_in_bulk(Lowering& lowering, BoxAccess box, const Ring& ring) {
  Emitter& emit = lowering.emit;
  const SharedTile tile = ring.tile();
  const int64_t share = tile.rows() / ring.sharers();
  int64_t rows = std::min(share, kMostBoxRows);
  while (share % rows != 0) rows -= 8;
  const Expr map = tensor_map(lowering, box.value()->op, box, tile, rows);
  emit.when(equal(lowering.tiles.thread, 0), [&] {
    const Expr slot = ring.slot();
    emit.call("barrier_wait", {ring.empty(slot), ring.parity() ^ 1});
    emit.call("barrier_expect", {ring.full(slot), tile.type.elements() * tile.element_bytes()});
    const bool alone = ring.sharers() == 1;
    const Callee load = alone ? Callee("bulk_load") : Callee("bulk_multicast", {ring.sharers()});
    const Expr first_row = alone ? 0 : lowering.cluster_rank() * share;
    const auto copy_panel = [&](const Expr& column) {
      for (int64_t done = 0; done < share; done += rows) {
        const Expr row = first_row + done;
        const Expr to = ring.memory(slot) + (column * tile.rows() + row * tile.panel_columns());
        emit.call(load, with_coordinates(lowering, {to, map, ring.full(slot)}, box, row, column));
      }
    };
    emit.unrolled(tile.columns(), copy_panel, tile.panel_columns(), "column");
  });
}

// All of the producer's threads gather 16 bytes at a time. Only the first waits for the slot: the
// others skip the bulk fills, and could fall a whole phase behind.
void fill_by_threads(Lowering& lowering, BoxAccess box, const Ring& ring) {
  Emitter& emit = lowering.emit;
  Tiles& tiles = lowering.tiles;
  const SharedTile tile = ring.tile();
  const int64_t outer = 1 - tile.inner;
  const int64_t piece = 16 / tile.element_bytes();
  const int64_t pieces_in_row = tile.columns() / piece;
  const int64_t width = std::gcd(aligned_run(box, 16), known_divisor(box.count(tile.inner)));
  const Expr is_first = equal(tiles.thread, 0);
  const Expr slot = ring.slot();
  emit.when(is_first, [&] { emit.call("barrier_wait", {ring.empty(slot), ring.parity() ^ 1}); });
  emit.call("sync_threads", {kProducerBarrier, kGroupThreads});
  const Expr origin = box_origin(lowering, box);
  emit.loop(
      tiles.thread, tile.rows() * pieces_in_row, kGroupThreads, 1, "piece", [&](const Expr& n) {
        Exprs at(2);
        at[outer] = (n / pieces_in_row).named("row");
        at[tile.inner] = (n % pieces_in_row * piece).named("column");
        const Expr from = origin + at[outer] * box_stride(lowering, box, outer);
        const Expr elements = emit.array(tile.type.dtype, piece, "elements");
        const auto load = [&](const Expr& i) {
          const Expr column = at[tile.inner] + i;
          const Expr live =
              (at[outer] < tiles(box.count(outer))) & (column < tiles(box.count(tile.inner)));
          load_piece(emit, elements + i, from + column * box_stride(lowering, box, tile.inner),
                     width, live);
        };
        emit.unrolled(piece, load, width);
        emit.call({"store_shared", {16}}, {ring.memory(slot) + shared_index(tile, at), elements});
      });
  emit.call("async_proxy_fence");
  emit.call("sync_threads", {kProducerBarrier, kGroupThreads});
  emit.when(is_first, [&] { emit.call("barrier_arrive", {ring.full(slot)}); });
}

// Each warp sends its own 16 rows, a panel at a time, so that no warp waits for another.
void store_in_bulk(Lowering& lowering, BoxAccess box) {
  Emitter& emit = lowering.emit;
  const Type& type = box.value()->type;
  const SharedTile tile = SharedTile::for_bulk_store(box.op);
  const int64_t buffers = box.op->attributes.integer("buffers");
  const int64_t buffer_size = tile.type.elements();
  const int64_t band = lowering.threads() / kGroupThreads * kGroupRows;
  const Expr map = tensor_map(lowering, box.op, box, tile, tile.rows());
  const Expr array = lowering.tiles.registers(box.value());
  const Expr staging =
      (lowering.shared_of(box.op, type.dtype) + lowering.warp * (buffers * buffer_size))
          .named("staging");
  const Expr lane = lowering.lane().named("lane");
  for (int64_t row = 0; row < type.size(0); row += band) {
    const auto send_panel = [&](const Expr& column) {
      const Expr buffer = staging + column / tile.columns() % buffers * buffer_size;
      emit.when(equal(lane, 0), [&] { emit.call({"bulk_wait", {buffers - 1}}); });
      emit.call("sync_warp");
      const auto write_square = [&](const Expr& i) {
        emit.call("store_matrices", {buffer + shared_index(tile, {lane % 16, i + lane / 16 * 8}),
                                     array + (column + i + row / band * type.size(1)) / 2});
      };
      emit.unrolled(tile.columns(), write_square, 16);
      emit.call("async_proxy_fence");
      emit.call("sync_warp");
      emit.when(equal(lane, 0), [&] {
        emit.call("bulk_store",
                  with_coordinates(lowering, {buffer, map}, box, lowering.warp * 16 + row, column));
        emit.call("bulk_commit");
      });
    };
    emit.unrolled(type.size(1), send_panel, tile.columns(), "column");
  }
}

}  // namespace

void init_rings(Lowering& lowering) {
  Emitter& emit = lowering.emit;
  const std::vector<Op*> rings = find_all(*lowering.function.body, OpKind::Ring);
  for (const Op* op : rings) {
    const auto counter = [&](const char* part) {
      const Expr array = emit.array(DType::I32, 1, cat(op->result()->name, "_", part));
      array.set(0, 0);
      return array;
    };
    lowering.cursors[op->result()] =
        lowering.has_producer()
            ? Lowering::Cursor{counter("slot"), counter("parity"), counter("released")}
            : Lowering::Cursor{counter("filled"), {}, counter("taken")};
  }
  if (!lowering.has_producer()) return;
  emit.when(equal(lowering.tiles.thread, 0), [&] {
    for (const Op* op : rings) {
      const Ring ring(lowering, op->result());
      emit.unrolled(ring.stages(), [&](const Expr& slot) {
        emit.call("barrier_init", {ring.full(slot), 1});
        emit.call("barrier_init", {ring.empty(slot), ring.sharers() * lowering.threads() /
                                                         lowering.target.warp_size});
      });
    }
    emit.call("barrier_init_fence");
  });
  if (std::ranges::none_of(rings, [](const Op* op) { return op->attributes.flag("multicast"); })) {
    return emit.call("sync_threads", {0, lowering.kernel.threads});
  }
  sync_cluster(emit);
}

void drain_multicast_rings(Lowering& lowering) {
  Emitter& emit = lowering.emit;
  for (const Op* op : find_all(*lowering.function.body, OpKind::Ring)) {
    const Ring ring(lowering, op->result());
    if (ring.sharers() == 1) continue;
    emit.when(equal(lowering.tiles.thread, 0), [&] {
      emit.loop(0, ring.stages(), 1, 1, "stage", [&](const Expr&) {
        emit.call("barrier_wait", {ring.empty(ring.slot()), ring.parity() ^ 1});
        ring.advance();
      });
    });
  }
}

void lower_fill(Lowering& lowering, Op* op) {
  const BoxAccess box{op};
  const Ring ring(lowering, op->operand(1));
  if (lowering.has_producer()) {
    lowering.emit.when(
        lowering.tiles(op->operands.back()), [&] { fill_in_bulk(lowering, box, ring); },
        [&] { fill_by_threads(lowering, box, ring); });
  } else {
    copy_to_shared(lowering, box, ring.tile(), ring.memory(ring.slot()));
  }
  ring.advance();
}

void lower_take(Lowering& lowering, const Op* op) {
  const Ring ring(lowering, op->operand(0));
  if (!lowering.has_producer())
    return lowering.tiles.bind(op->result(), ring.memory(ring.next_trailing()));
  const Expr slot = ring.slot();
  lowering.emit.call("barrier_wait", {ring.full(slot), ring.parity()});
  lowering.tiles.bind(op->result(), ring.memory(slot));
  ring.advance();
}

void lower_release(Lowering& lowering, const Op* op) {
  const Ring ring(lowering, op->operand(0));
  const Expr slot = ring.next_trailing();
  Emitter& emit = lowering.emit;
  const Expr lane = lowering.lane();
  if (op->attributes.flag("gathers")) emit.call("sync_warp");
  if (ring.sharers() == 1) {
    return emit.when(equal(lane, 0), [&] { emit.call("barrier_arrive", {ring.empty(slot)}); });
  }
  emit.when(lane < ring.sharers(),
            [&] { emit.call("barrier_arrive_in", {ring.empty(slot), lane}); });
}

void lower_bulk_store(Lowering& lowering, Op* op) {
  lowering.emit.when(
      lowering.tiles(op->operands.back()), [&] { store_in_bulk(lowering, {op}); },
      [&] { lower_store(lowering, op, false); });
}

}  // namespace tile
