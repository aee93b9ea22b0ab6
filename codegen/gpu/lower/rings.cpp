// Rings and TMA loads. Each slot of a ring has two barriers: `full`, on which one thread of the
// producer arrives, and `empty`, on which one thread of each consumer warp does: those of all
// the cluster's blocks, if the ring is multicast. Where only cp.async fills a ring, the copies of
// each of the producer's threads arrive on `full` as they end.
#include <algorithm>

#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/lower/lowering.h"

namespace tile {
namespace {

constexpr int kProducerBarrier = 2;

// The rings that have the barriers of this one, itself included.
std::vector<Op*> group_of(const Op* ring) {
  return filtered(ring->parent->snapshot(), [&](const Op* op) {
    return op->is(OpKind::Ring) &&
           op->attributes.get("barriers") == ring->attributes.get("barriers");
  });
}

bool is_copied(const Op* ring) { return ring->attributes.has("copy_bytes"); }

class Ring {
 public:
  Ring(Lowering& lowering, const Value* ring)
      : lowering_(lowering), op_(ring->op), cursor_(lowering.cursors.at(ring)) {}

  SharedTile tile() const { return SharedTile::of(op_); }
  int64_t stages() const { return op_->attributes.integer("stages"); }
  int64_t copy_bytes() const { return op_->attributes.integer("copy_bytes"); }
  bool follows() const { return op_->attributes.flag("follows"); }
  // How many blocks load a share of each tile.
  int64_t sharers() const {
    return op_->attributes.flag("multicast") ? lowering_.kernel.cluster : 1;
  }
  Expr slot() const {
    const Expr position = cursor_.position[0];
    if (power_of_two_in(stages()) == stages()) return position % stages();
    return select(position < stages(), position, position - stages());
  }
  Expr parity() const { return (Expr(stages() - 1) < cursor_.position[0]).to(DType::I32); }
  Expr taken() const { return cursor_.taken[0]; }

  Expr full(const Expr& slot) const { return barriers() + slot; }
  Expr empty(const Expr& slot) const { return barriers() + stages() + slot; }
  Expr memory(const Expr& slot) const {
    const DType dtype = op_->result()->dtype();
    return lowering_.shared_of(op_, dtype).named(name("ring")) +
           slot * (tile().bytes() / bytes_of(dtype));
  }

  void advance() const { cursor_.position.set(0, after(cursor_.position[0], 1, 2 * stages())); }

  // With no producer, the position counts the fills instead.
  Expr take() const {
    const bool is_own = lowering_.has_producer();
    cursor_.taken.set(0, is_own ? slot() : after(taken(), 1, stages()));
    if (is_own) advance();
    return taken();
  }

  // For steps that are at most the length.
  Expr after(const Expr& place, int64_t steps, int64_t length) const {
    if (power_of_two_in(length) == length) return (place + steps) % length;
    return select(place < length - steps, place + steps, place + (steps - length));
  }

 private:
  std::string name(const char* part) const { return cat(op_->result()->name, "_", part); }

  Expr barriers() const {
    return lowering_.shared_at(op_->attributes.integer("barriers"), DType::U64)
        .named(name("barriers"));
  }

  Lowering& lowering_;
  const Op* op_;
  Lowering::Cursor cursor_;
};

// Copies `length` rows from `first_row` on, `rows` at a time.
void copy_rows(Lowering& lowering, BoxAccess box, const Ring& ring, const Expr& first_row,
               const Expr& length, int64_t rows) {
  Emitter& emit = lowering.emit;
  const SharedTile tile = ring.tile();
  const Expr map = tensor_map(lowering, box.value()->op, box, tile, rows);
  const Expr slot = ring.slot();
  emit.call("barrier_wait", {ring.empty(slot), ring.parity() ^ 1});
  emit.call("barrier_expect",
            {ring.full(slot), length * (ring.sharers() * tile.columns() * tile.element_bytes())});
  const Callee load =
      ring.sharers() == 1 ? Callee("tma_load") : Callee("tma_multicast", {ring.sharers()});
  const auto copy_band = [&](const Expr& done) {
    const Expr row = first_row + done;
    const auto copy_panel = [&](const Expr& column) {
      const Expr to = ring.memory(slot) + (column * tile.rows() + row * tile.panel_columns());
      emit.call(load, with_coordinates(lowering, {to, map, ring.full(slot)}, box, row, column));
    };
    emit.unrolled(tile.columns(), copy_panel, tile.panel_columns(), "column");
  };
  if (const auto known = length.known()) return emit.unrolled(*known, copy_band, rows, "row");
  emit.loop(0, length, rows, 1, "row", copy_band);
}

// A copy takes longer over a row that lies outside the tensor than over one inside. So where many
// rows are dead and need no zeros, only the bands that have live ones are copied.
void fill_by_tma(Lowering& lowering, BoxAccess box, const Ring& ring) {
  constexpr int64_t kBand = 16;
  Emitter& emit = lowering.emit;
  const int64_t share = ring.tile().rows() / ring.sharers();
  int64_t rows = std::min(share, kMostBoxSide);
  while (share % rows != 0) rows -= 8;
  const auto copy_all = [&] {
    copy_rows(lowering, box, ring, ring.sharers() == 1 ? 0 : lowering.cluster_rank() * share, share,
              rows);
  };
  emit.when(equal(lowering.tiles.thread, 0), [&] {
    if (!box.value()->op->attributes.flag("loose_rows") || ring.sharers() > 1) return copy_all();
    const Expr live = emit.apply(OpKind::Max, {lowering.tiles(box.count(0)).to(DType::I32), 1});
    const auto copy_live = [&] {
      copy_rows(lowering, box, ring, 0, (live + (kBand - 1)) / kBand * kBand, kBand);
    };
    emit.when(live < share - 2 * kBand + 1, copy_live, copy_all);
  });
}

// The producer's threads each move 16 bytes at a time, in pieces of so many `bytes`: by cp.async if
// they are wide enough.
void copy_box(Lowering& lowering, BoxAccess box, const SharedTile& tile, const Expr& memory,
              int64_t bytes) {
  Emitter& emit = lowering.emit;
  Tiles& tiles = lowering.tiles;
  const int64_t outer = 1 - tile.inner;
  const int64_t piece = 16 / tile.element_bytes();
  const int64_t pieces_in_row = tile.columns() / piece;
  const int64_t width = bytes / tile.element_bytes();
  const bool is_async = bytes >= kLeastCopyBytes;
  const Expr origin = box_origin(lowering, box);
  emit.loop(
      tiles.thread, tile.rows() * pieces_in_row, kWarpgroupThreads, 1, "piece", [&](const Expr& n) {
        Exprs at(box.rank());
        at[tile.inner] = (n % pieces_in_row * piece).named("column");
        Expr row = origin;
        Expr has_row = emit.truth(true);
        if (box.rank() > 1) {
          at[outer] = (n / pieces_in_row).named("row");
          row = row + at[outer] * box_stride(lowering, box, outer);
          has_row = at[outer] < tiles(box.count(outer));
        }
        const Expr to = memory + shared_index(tile, at);
        const Expr elements = is_async ? Expr() : emit.array(tile.type.dtype, piece, "elements");
        const auto load = [&](const Expr& i) {
          const Expr column = at[tile.inner] + i;
          const Expr from = row + column * box_stride(lowering, box, tile.inner);
          const Expr live = has_row & (column < tiles(box.count(tile.inner)));
          if (is_async) return emit.call({"copy_async", {bytes}}, {to + i, from, live});
          load_piece(emit, elements + i, from, width, live);
        };
        emit.unrolled(piece, load, width);
        if (!is_async) emit.call({"store_shared", {16}}, {to, elements});
      });
}

// For the odd box that a TMA copy cannot take. Only the first thread waits for the slot: the others
// skip the TMA fills, and could fall a whole phase behind.
void fill_by_threads(Lowering& lowering, BoxAccess box, const Ring& ring) {
  Emitter& emit = lowering.emit;
  const Expr is_first = equal(lowering.tiles.thread, 0);
  const Expr slot = ring.slot();
  emit.when(is_first, [&] { emit.call("barrier_wait", {ring.empty(slot), ring.parity() ^ 1}); });
  emit.call("sync_threads", {kProducerBarrier, kWarpgroupThreads});
  const int64_t bytes = whole_run(box, 16) * ring.tile().element_bytes();
  copy_box(lowering, box, ring.tile(), ring.memory(slot), bytes);
  if (bytes >= kLeastCopyBytes) {
    emit.call("copy_commit");
    emit.call({"copy_wait", {0}});
  }
  emit.call("async_proxy_fence");
  emit.call("sync_threads", {kProducerBarrier, kWarpgroupThreads});
  emit.when(is_first, [&] { emit.call("barrier_arrive", {ring.full(slot)}); });
}

// No thread waits for its copies, so the consumers run the proxy fence.
void fill_by_copies(Lowering& lowering, BoxAccess box, const Ring& ring) {
  Emitter& emit = lowering.emit;
  const Expr slot = ring.slot();
  emit.call("barrier_wait", {ring.empty(slot), ring.parity() ^ 1});
  if (box.op->attributes.flag("gathers")) {
    copy_gathered_rows(lowering, box, ring.tile(), ring.memory(slot), emit.truth(true));
  } else {
    copy_box(lowering, box, ring.tile(), ring.memory(slot), ring.copy_bytes());
  }
  emit.call("copy_arrive", {ring.full(slot)});
}

// With no producer, each of the threads that compute copies its share of the box.
void fill_without_producer(Lowering& lowering, BoxAccess box, const SharedTile& tile,
                           const Expr& memory, const Expr& wanted) {
  Emitter& emit = lowering.emit;
  Type type = tile.type.with(TypeKind::Tile);
  type.layout = coalesced_layout(type.shape, tile.inner, aligned_run(box, 16), lowering.threads(),
                                 lowering.target.warp_size);
  const auto copy_piece = [&](const Expr& i, const Expr& from, int64_t width, const Expr& live) {
    const Expr to = shared_place(tile, memory, lowering.tiles, type, i);
    if (const int64_t bytes = width * tile.element_bytes(); bytes >= kLeastCopyBytes) {
      Exprs operands{to, from, live};
      if (wanted.known() != 1) operands.push_back(wanted);
      return emit.call({"copy_async", {bytes}}, operands);
    }
    const Expr element = emit.array(type.dtype, 1, "element");
    load_piece(emit, element, from, 1, live & wanted);
    emit.when(wanted, [&] { to.set(0, element[0]); });
  };
  emit.when(lowering.tiles.is_first_copy(type),
            [&] { visit_box(lowering, box, type, nullptr, copy_piece); });
}

}  // namespace

Expr tensor_map(Lowering& lowering, const Op* owner, BoxAccess box, const SharedTile& tile,
                int64_t rows) {
  const std::pair key(owner, rows);
  if (lowering.tensor_maps.contains(key)) return lowering.tensor_maps.at(key);
  const TensorOp tensor = box.tensor();
  const std::vector<Op*> params = lowering.function.params();
  ScalarProgram& host = lowering.kernel.host;
  TensorMapSpec& map = lowering.kernel.tensor_maps.emplace_back();
  map.pointer = static_cast<int>(std::ranges::find(params, tensor.pointer()->op) - params.begin());
  map.dtype = tensor.dtype();
  map.swizzle_bytes = tile.swizzled ? static_cast<int>(tile.panel_bytes()) : 0;
  for (const int64_t dim : mapped_dims(box)) {
    const Value* size = tensor.size(dim);
    const ScalarProgram::Slot most = host.constant({INT32_MAX}, size->dtype());
    map.sizes.push_back(
        host.apply(OpKind::Min, size->dtype(), std::array{host.add(size, params), most}));
    if (map.box.empty()) {
      map.box.push_back(tile.panel_columns());
      continue;
    }
    map.box.push_back(contains(box.dims(), dim) ? rows : 1);
    // The stride of a dimension of size 1 can be anything, but must be aligned here.
    map.strides.push_back(constant_int(size) == 1 ? host.constant({16}, DType::I64)
                                                  : host.add(tensor.stride(dim), params));
  }
  Value* param = Builder::before(lowering.after_params)
                     .value(OpKind::Param, {}, Type::pointer(DType::U8), {{"tensor_map", 1}});
  return lowering.tensor_maps[key] =
             lowering.emit.wrap(param).named(tensor.op->result()->name + "_map");
}

Exprs with_coordinates(Lowering& lowering, Exprs operands, BoxAccess box, const Expr& row,
                       const Expr& column) {
  const Ints dims = mapped_dims(box);
  for (const int64_t dim : dims) {
    const Expr shift = dim == dims[0] ? column : contains(box.dims(), dim) ? row : 0;
    operands.push_back(lowering.tiles(box.origin(dim)).to(DType::I32) + shift);
  }
  return operands;
}

void init_rings(Lowering& lowering) {
  Emitter& emit = lowering.emit;
  const std::vector<Op*> rings = find_all(*lowering.function.body, OpKind::Ring);
  for (const Op* op : rings) {
    const auto counter = [&](const char* part, int64_t first) {
      const Expr array = emit.array(DType::I32, 1, cat(op->result()->name, "_", part));
      array.set(0, first);
      return array;
    };
    Lowering::Cursor& cursor = lowering.cursors[op->result()];
    cursor.position = counter("position", 0);
    if (!op->attributes.flag("follows"))
      cursor.taken = counter("taken", op->attributes.integer("stages") - 1);
  }
  if (!lowering.has_producer()) return;
  for (const Op* op : rings) {
    if (op->attributes.flag("follows")) continue;
    for (const Op* other : group_of(op))
      lowering.cursors[other->result()].taken = lowering.cursors[op->result()].taken;
  }
  emit.when(equal(lowering.tiles.thread, 0), [&] {
    for (const Op* op : rings) {
      const Ring ring(lowering, op->result());
      if (ring.follows()) continue;
      int64_t arrivals = 0;
      for (const Op* each : group_of(op)) arrivals += is_copied(each) ? kWarpgroupThreads : 1;
      emit.unrolled(ring.stages(), [&](const Expr& slot) {
        emit.call("barrier_init", {ring.full(slot), arrivals});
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

void drain_rings(Lowering& lowering) {
  Emitter& emit = lowering.emit;
  if (has_op(*lowering.function.body, is_copied)) {
    emit.call("copy_commit");
    emit.call({"copy_wait", {0}});
  }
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
  const Expr test = lowering.tiles(op->operands.back());
  const Expr wanted = op->attributes.flag("conditional") ? test : lowering.emit.truth(true);
  if (lowering.has_producer() && is_copied(op->operand(1)->op)) {
    fill_by_copies(lowering, box, ring);
  } else if (lowering.has_producer()) {
    lowering.emit.when(
        test, [&] { fill_by_tma(lowering, box, ring); },
        [&] { fill_by_threads(lowering, box, ring); });
  } else if (op->attributes.flag("gathers")) {
    copy_gathered_rows(lowering, box, ring.tile(), ring.memory(ring.slot()), wanted);
  } else {
    fill_without_producer(lowering, box, ring.tile(), ring.memory(ring.slot()), wanted);
  }
  lowering.emit.when(wanted, [&] { ring.advance(); });
}

void lower_take(Lowering& lowering, const Op* op) {
  const Ring ring(lowering, op->operand(0));
  if (ring.follows()) return lowering.tiles.bind(op->result(), ring.memory(ring.taken()));
  if (lowering.has_producer()) {
    lowering.emit.call("barrier_wait", {ring.full(ring.slot()), ring.parity()});
    if (std::ranges::any_of(group_of(op->operand(0)->op), is_copied))
      lowering.emit.call("async_proxy_fence");
  }
  lowering.tiles.bind(op->result(), ring.memory(ring.take()));
}

void lower_release(Lowering& lowering, const Op* op) {
  const Ring ring(lowering, op->operand(0));
  const Expr slot = op->attributes.flag("previous")
                        ? ring.after(ring.taken(), ring.stages() - 1, ring.stages())
                        : ring.taken();
  Emitter& emit = lowering.emit;
  const Expr lane_id = lowering.lane_id();
  if (op->attributes.flag("fences")) emit.call("async_proxy_fence");
  if (op->attributes.flag("syncs_warp")) emit.call("sync_warp");
  if (ring.follows()) return;
  if (ring.sharers() == 1) {
    return emit.when(equal(lane_id, 0), [&] { emit.call("barrier_arrive", {ring.empty(slot)}); });
  }
  emit.when(lane_id < ring.sharers(),
            [&] { emit.call("barrier_arrive_in", {ring.empty(slot), lane_id}); });
}

}  // namespace tile
