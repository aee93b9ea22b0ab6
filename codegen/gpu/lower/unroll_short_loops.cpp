// Loops over a thread's registers are left for the vendor's compiler to unroll, which keeps the
// source short. But NVRTC takes time quadratic in their number, so a very long kernel has the short
// ones unrolled here.
#include <algorithm>

#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

constexpr size_t kManyLoops = 512;
constexpr int64_t kMostTrips = 16;

bool is_short(ForOp loop) {
  const auto end = constant_int(loop.end());
  const auto step = constant_int(loop.step());
  const int64_t trips = std::min(loop.op->attributes.integer("unroll", 1), kMostTrips);
  return trips > 1 && constant_int(loop.begin()) == 0 && end && step && *end <= trips * *step &&
         !loop.is_while() && !has_op(loop.op->body(), OpKind::For);
}

void unroll(ForOp loop, ValueMap& results) {
  Builder builder = Builder::before(loop.op);
  const int64_t end = constant_int(loop.end()).value_or(0);
  const int64_t step = constant_int(loop.step()).value_or(1);
  Values carried = loop.initials();
  for (int64_t index = 0; index < end; index += step) {
    ValueMap trip;
    trip.set(loop.index(), builder.integer(index, loop.index()->dtype()));
    for (size_t i = 0; i < carried.size(); ++i) trip.set(loop.carried(i), carried[i]);
    carried = clone_ops(builder, loop.op->body(), trip);
  }
  for (size_t i = 0; i < carried.size(); ++i) results.set(loop.op->result(i), results(carried[i]));
}

}  // namespace

void unroll_short_loops(Function& function) {
  const auto loops =
      find_all(*function.body, [](Op* op) { return op->is(OpKind::For) && is_short({op}); });
  if (loops.size() <= kManyLoops) return;
  ValueMap results;
  for (Op* loop : loops) unroll({loop}, results);
  walk(*function.body, [&](Op* op) { op->operands = results(op->operands); });
  for (Op* loop : loops) loop->erase();
}

}  // namespace tile
