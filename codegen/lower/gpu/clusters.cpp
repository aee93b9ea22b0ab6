// Exchanges between the blocks of a cluster. All have one layout, so a thread leaves its registers
// in its own block's shared memory, and reads those of the thread with its number in each block.
#include <numeric>

#include "codegen/lower/gpu/lowering.h"
#include "codegen/schedule/layouts.h"

namespace tile {
namespace {

std::vector<Op*> exchanges_of(const Lowering& lowering) {
  return find_all(*lowering.function.body, OpKind::Exchange);
}

}  // namespace

void sync_cluster(Emitter& emit) {
  emit.call("cluster_arrive");
  emit.call("cluster_wait");
}

void lower_exchange(Lowering& lowering, const Op* op) {
  Emitter& emit = lowering.emit;
  Tiles& tiles = lowering.tiles;
  const Type& type = op->result()->type;
  const OpKind combine = parse_op_kind(op->attributes.text("combine")).value_or(OpKind::Add);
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
        totals.set(i + k, emit.select(equal(block, 0), theirs[k],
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
  if (op == exchanges_of(lowering).back()) emit.call("cluster_arrive");
  tiles.bind_registers(op->result(), totals);
}

void attend_exchanges(Lowering& lowering) {
  const size_t count = exchanges_of(lowering).size();
  for (size_t i = 0; i < count; ++i) sync_cluster(lowering.emit);
  if (count > 0) lowering.emit.call("cluster_arrive");
}

void outlive_exchanges(Lowering& lowering) {
  if (lowering.has(OpKind::Exchange)) lowering.emit.call("cluster_wait");
}

}  // namespace tile
