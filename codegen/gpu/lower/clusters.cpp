// Exchanges between the blocks of a cluster.
#include <numeric>

#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/lower/lowering.h"

namespace tile {
namespace {

// Those that combine, or else those that gather.
std::vector<Op*> exchanges_of(const Lowering& lowering, bool combining) {
  return find_all(*lowering.function.body, [&](const Op* op) {
    return op->is(OpKind::Exchange) && op->attributes.has("combine") == combining;
  });
}

// A gathering exchange's memory: an mbarrier, and then each result, dense.
Expr barrier_of(Lowering& lowering, const Op* op) { return lowering.shared_of(op, DType::U64); }

Expr mailbox_of(Lowering& lowering, const Value* result) {
  const int64_t offset = result->op->attributes.integer("offset") + int64_t{sizeof(uint64_t)};
  return lowering.shared_at(offset, result->dtype()) + result->index() * result->type.elements();
}

// Each block sends its tiles to all. That needs none of the fences that a cluster's barrier has.
void gather_tiles(Lowering& lowering, const Op* op) {
  Emitter& emit = lowering.emit;
  Tiles& tiles = lowering.tiles;
  const int64_t blocks = lowering.kernel.cluster;
  const Expr barrier = barrier_of(lowering, op);
  // Not beside the barrier's start, where racecheck takes it for a race. Bytes may arrive earlier.
  emit.when(equal(tiles.thread, 0), [&] {
    emit.call("barrier_expect", {barrier, std::ssize(op->results) * op->result()->type.bytes()});
  });
  for (const Value* result : op->result_values()) {
    const Value* own = op->operand(result->index());
    const Expr mailbox = mailbox_of(lowering, result) + lowering.cluster_rank();
    emit.when(tiles.is_first_copy(own->type), [&] {
      emit.unrolled(registers_of(own->type), [&](const Expr& i) {
        const Expr to = mailbox + dense_index(tiles, own->type, i) * blocks;
        const Expr element = tiles.element(own, i);
        emit.unrolled(
            blocks, [&](const Expr& peer) { emit.call("send", {to, element, barrier, peer}); }, 1,
            "peer");
      });
    });
  }
  emit.call("barrier_wait", {barrier, 0});
  for (const Value* result : op->result_values()) {
    const Expr array = tiles.new_array(result);
    emit.unrolled(registers_of(result->type), [&](const Expr& i) {
      array.set(i, mailbox_of(lowering, result)[dense_index(tiles, result->type, i)]);
    });
    tiles.bind(result, array);
  }
}

// Every mbarrier of the cluster must be ready before the first tile is sent.
void await_open_exchanges(Lowering& lowering) {
  if (!exchanges_of(lowering, false).empty()) lowering.emit.call("cluster_wait");
}

// All blocks have one layout, so a thread leaves its registers in its own block's shared memory,
// and reads those of the thread with its number in each block.
void combine_tiles(Lowering& lowering, const Op* op) {
  Emitter& emit = lowering.emit;
  Tiles& tiles = lowering.tiles;
  const Type& type = op->result()->type;
  const OpKind combine = combine_of(op);
  const int64_t count = registers_of(type);
  const int64_t width = std::gcd(count, 16 / bytes_of(type.dtype));
  const Expr totals = tiles.new_array(op->result());
  emit.unrolled(count, [&](const Expr& i) { totals.set(i, tiles.element(op->operand(0), i)); });
  const Expr own = (lowering.shared_of(op, type.dtype) + tiles.thread * width).named("exchanged");
  const auto piece = [&](const Expr& i) { return own + i * lowering.threads(); };
  const auto for_pieces = [&](const Emitter::LoopBody& body) { emit.unrolled(count, body, width); };

  for_pieces([&](const Expr& i) { emit.call({"write_piece", {width}}, {piece(i), totals + i}); });
  sync_cluster(emit);
  const auto add_block = [&](const Expr& block) {
    for_pieces([&](const Expr& i) {
      const Expr theirs = emit.array(type.dtype, width, "theirs");
      emit.call({"read_piece_of", {width}}, {theirs, piece(i), block});
      emit.unrolled(width, [&](const Expr& k) {
        totals.set(i + k, select(equal(block, 0), theirs[k],
                                 tiles.apply(combine, {totals[i + k], theirs[k]})));
      });
    });
  };
  if (op->attributes.flag("to_first")) {
    emit.when(equal(lowering.cluster_rank(), 0),
              [&] { emit.loop(1, lowering.kernel.cluster, 1, 1, "peer", add_block); });
  } else {
    emit.unrolled(lowering.kernel.cluster, add_block, 1, "peer");
  }
  tiles.bind_registers(op->result(), totals);
}

}  // namespace

void sync_cluster(Emitter& emit) {
  emit.call("cluster_arrive");
  emit.call("cluster_wait");
}

void open_exchanges(Lowering& lowering) {
  Emitter& emit = lowering.emit;
  const std::vector<Op*> gathering = exchanges_of(lowering, false);
  if (gathering.empty()) return;
  emit.when(equal(lowering.tiles.thread, 0), [&] {
    for (const Op* op : gathering) emit.call("barrier_init", {barrier_of(lowering, op), 1});
    emit.call("barrier_init_fence");
  });
  emit.call("cluster_arrive_relaxed");
}

void lower_exchange(Lowering& lowering, const Op* op) {
  if (op == find_all(*lowering.function.body, OpKind::Exchange).front())
    await_open_exchanges(lowering);
  if (gathers_tiles(op)) return gather_tiles(lowering, op);
  combine_tiles(lowering, op);
  if (op == exchanges_of(lowering, true).back()) lowering.emit.call("cluster_arrive");
}

void attend_exchanges(Lowering& lowering) {
  await_open_exchanges(lowering);
  const size_t count = exchanges_of(lowering, true).size();
  for (size_t i = 0; i < count; ++i) sync_cluster(lowering.emit);
  if (count > 0) lowering.emit.call("cluster_arrive");
}

void outlive_exchanges(Lowering& lowering) {
  if (!exchanges_of(lowering, true).empty()) lowering.emit.call("cluster_wait");
}

}  // namespace tile
