// A loop that loads little in each trip, as a recurrence or a walk over neighbours does, would wait
// for memory once a trip. So several trips become one, whose loads hoist_loads then starts
// together:
//
//   for t in 0, n: h = f(h, x[t])    becomes    for t in 0, n / 4 * 4, 4: h = f(h, x[t]); ...
//                                               for t in n / 4 * 4, n: h = f(h, x[t])
#include <algorithm>
#include <bit>
#include <ranges>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/analysis/integers.h"
#include "codegen/analysis/overlap.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/formula.h"
#include "codegen/ir/rewrite.h"
#include "codegen/passes/passes.h"

namespace tile {
namespace {

// Of a batch: the registers that its loads fill in each thread, its ops and its trips.
constexpr int64_t kMostRegisters = 40;
constexpr int64_t kMostOps = 512;
constexpr int64_t kMostTrips = 8;
// Larger trips keep memory busy as they are.
constexpr int64_t kLeastTrips = 3;

// How many trips fit in a batch; 0 if their loads could not start early.
int64_t batch_size(ForOp loop, int64_t threads) {
  const Block& body = loop.op->body();
  const auto is_in_the_way = [](Op* op) {
    return op->is(OpKind::For, OpKind::Pick) ||
           (has_effect(op, kPinned) && !op->is(OpKind::Assert));
  };
  if (loop.is_while() || !constant_int(loop.step()) || has_op(body, is_in_the_way)) return 0;
  // The tile of a loop over a segment is about as long as that, so a batch would seldom run.
  const auto is_read = [](const Value* value) { return value->op && is_access(value->op); };
  if (constant_int(loop.step()) > 1 && std::ranges::any_of(inputs_of(loop.end()), is_read))
    return 0;
  const Effects effects(body);
  const auto is_carried = [&](const Value* value) {
    return value->owner == &body && value != loop.index();
  };
  // As in a loop that updates rows in place.
  const auto no_other_trip_writes = [&](Op* read) {
    const TensorOp tensor(read->operand(0));
    return !effects.orders(tensor) &&
           std::ranges::all_of(effects.accesses_to(tensor, kWrites), [&](Op* write) {
             return read->is(OpKind::Load) && write->is(OpKind::Store) &&
                    move_together(loop, {read}, {write});
           });
  };
  int64_t registers = 0;
  for (const auto& op : body.ops) {
    if (op->is(OpKind::Load, OpKind::Gather) && no_other_trip_writes(op.get()) &&
        std::ranges::none_of(inputs_of(op->result()), is_carried)) {
      registers += ceil_div(op->result()->type.bytes(), 4 * threads);
    }
  }
  if (registers == 0) return 0;
  const int64_t ops = std::ssize(find_all(body, [](Op* op) { return !op->is(OpKind::Constant); }));
  return std::min(kMostRegisters / registers, kMostOps / ops);
}

// So many trips from `first` on. Returns what the last one yields.
Values repeat(Builder& builder, ForOp loop, Value* first, int64_t trips, Values carried) {
  for (int64_t trip = 0; trip < trips; ++trip) {
    ValueMap map;
    map.set(loop.index(), builder.add(first, builder.mul(loop.step(), trip)));
    for (size_t i = 0; i < carried.size(); ++i) map.set(loop.carried(i), carried[i]);
    carried = clone_ops(builder, loop.op->body(), map);
  }
  return carried;
}

// The trips that are left over go in smaller batches, since each costs a wait too.
bool batch(ForOp loop, int64_t most) {
  if (most < 2) return false;
  const int64_t step = constant_int(loop.step()).value_or(1);
  const Affine length = Affine::of(loop.end()) - Affine::of(loop.begin());
  Builder builder = Builder::before(loop.op);
  if (length.is_constant() && ceil_div(length.constant, step) <= most) {
    replace_op(loop.op, repeat(builder, loop, loop.begin(), ceil_div(length.constant, step),
                               loop.initials()));
    return true;
  }
  const auto trips = static_cast<int64_t>(std::bit_floor<uint64_t>(std::min(most, kMostTrips)));
  if (step > INT32_MAX / trips) return false;
  if (provably_at_most(length, trips * step - 1)) return batch(loop, trips - 1);
  const Expr begin{&builder, loop.begin()};
  const Expr end{&builder, loop.end()};
  const Expr leap = begin.like(trips * step);
  // From 0, so that the stores of different trips are seen to lie apart.
  const Expr covered = (max(end, begin) - begin) / leap * leap;
  const Op* batches =
      builder.loop(begin.like(0).value, covered.value, leap.value, loop.initials(),
                   [&](Builder& inside, Value* done, const Values& carried) {
                     return repeat(inside, loop, inside.add(begin.value, done), trips, carried);
                   });
  loop.op->operands[0] = (begin + covered).value;
  for (size_t i = 0; i < loop.carried_count(); ++i) loop.initial(i) = batches->result(i);
  batch(loop, trips - 1);
  return true;
}

}  // namespace

void batch_trips(Function& function) {
  if (has_dots(*function.body)) return;
  const int64_t threads = function.attributes.integer("threads");
  const std::vector<Op*> loops = find_all(*function.body, OpKind::For);
  bool changed = false;
  // A loop whose inner loops are gone may follow them.
  for (Op* loop : loops | std::views::reverse) {
    if (const int64_t most = batch_size({loop}, threads); most >= kLeastTrips)
      changed |= batch({loop}, most);
  }
  if (changed) simplify(function);
}

}  // namespace tile
