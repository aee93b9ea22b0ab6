// A program runs on every block of a cluster. The blocks take the trips of a loop in turn,
//
//   acc = for k in 0, K, 64 { acc + a[k] @ b[k] };  store(acc)
//
// becoming, in block r of 4,
//
//   part = for k in 64 * r, K, 256 { acc + a[k] @ b[k] };  acc = exchange(part)
//   if r == 0: store(acc)
//
// Every block repeats what stands between such loops, but only the first has its effects. A rolled
// row with one chunk for each block is left with no loop, and so is read once.
#include <algorithm>

#include "codegen/analysis/accumulation.h"
#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/analysis/integers.h"
#include "codegen/analysis/sharing.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"
#include "codegen/passes/least.h"
#include "codegen/passes/roll_rows/online_sums.h"
#include "codegen/passes/share_loops/parts.h"

namespace tile {
namespace {

// The front end leaves a 32-bit index room for eight such steps past its end.
constexpr int64_t kLongestStep = 1 << 21;
// No block has the shared memory to show the others more.
constexpr int64_t kMostExchangedBytes = 256 << 10;
// Up to this many elements are quicker to send to every block than to fetch behind a barrier.
constexpr int64_t kMostGathered = 32;
// Each block has a place for every other's.
constexpr int64_t kMostRanks = 256;

bool starts_online_pair(ForOp loop, size_t i) {
  return i + 1 < loop.carried_count() && is_online_sum(loop.yielded(i + 1)->op);
}

class Splitter {
 public:
  Splitter(Function& function, int64_t blocks)
      : function_(function), grid_(grid_of(function)), uses_(*function.body), blocks_(blocks) {}

  void run() {
    Block& body = grid_->body();
    std::vector<Op*> head = body.snapshot();
    std::vector<Op*> tail;
    while (!head.empty() && !can_split(head.back())) {
      tail.insert(tail.begin(), head.back());
      head.pop_back();
    }
    if (head.empty() || !is_safe(head)) return;
    const std::vector<Op*> loops = filtered(head, [&](Op* op) { return can_split(op); });
    int64_t most_trips = 0;
    for (const Op* loop : loops) {
      most_trips = std::max(most_trips, loop->attributes.integer("chunks", blocks_));
    }
    blocks_ = std::min(blocks_, most_trips);

    function_.attributes.set("cluster", blocks_);
    function_.attributes.set("cluster_dim", std::ssize(grid_->operands));
    rank_ = extend_grid(grid_, Builder::before(grid_).integer(blocks_), "rank");
    is_first_ = Builder::at_start(body, grid_->location).apply(OpKind::Eq, rank_, 0);
    give_to_first(tail);
    for (Op* op : head) {
      if (contains(loops, op)) {
        split({op}, op == loops.back());
      } else if (has_effect(op) && !op->is(OpKind::Assert)) {
        give_to_first({op});
      }
    }
  }

 private:
  bool can_split(Op* op) const {
    if (!op->is(OpKind::For) || ForOp{op}.is_while()) return false;
    bool can = provably_at_most(Affine::of(ForOp{op}.step()), kLongestStep);
    for (size_t i = 0; i < op->results.size(); ++i) {
      if (starts_online_pair({op}, i) || starts_ranks({op}, i)) {
        ++i;
      } else {
        can &= plain_accumulation({op}, i, uses_).has_value();
      }
    }
    for (const Value* result : op->result_values())
      can &= !is_narrow_float(result->dtype()) && result->type.bytes() <= kMostExchangedBytes;
    return can && has_unordered_effects({op});
  }

  // The best lanes of a topk.
  bool starts_ranks(ForOp loop, size_t i) const {
    const Op* least = carried_least(loop, i, uses_);
    return least && least->results.size() == 2 &&
           least->result(1)->dtype() == least->result()->dtype() &&
           least->result()->type.elements() <= kMostRanks;
  }

  // Nothing orders the blocks' accesses to memory, and the first alone sees what its effects give.
  bool is_safe(const std::vector<Op*>& head) const {
    const Block& body = grid_->body();
    const auto in_head = [&](Op* op) { return contains(head, body.ancestor_of(op)); };
    const Effects effects(body);
    const bool safe = std::ranges::all_of(effects.accesses(kWrites), [&](const Op* write) {
      const TensorOp tensor(write->operand(0));
      const auto all = effects.accesses_to(tensor);
      return !effects.orders(tensor) && (all.size() == 1 || std::ranges::none_of(all, in_head));
    });
    const auto is_used = [&](const Value* value) { return !uses_.of(value).empty(); };
    return safe && std::ranges::none_of(head, [&](Op* op) {
             return has_effect(op) && std::ranges::any_of(op->result_values(), is_used) &&
                    !can_split(op);
           });
  }

  void give_to_first(const std::vector<Op*>& ops) const {
    if (!ops.empty()) put_under(is_first_, ops);
  }

  void split(ForOp loop, bool is_last) const {
    Builder before = Builder::before(loop.op);
    for (size_t i = 0; i < loop.carried_count(); ++i) {
      if (starts_online_pair(loop, i) || starts_ranks(loop, i)) {
        exchange_pair(loop, i++);
        continue;
      }
      const OpKind combine = *plain_accumulation(loop, i, uses_);
      start_once(loop, i, combine, is_first_);
      exchange(loop.op->result(i), combine, is_last);
    }
    Value* skipped = before.mul(before.cast(rank_, loop.step()->dtype()), loop.step());
    loop.op->operands[0] = before.add(loop.begin(), skipped);
    loop.op->operands[2] = before.mul(loop.step(), blocks_);
    if (loop.op->attributes.integer("chunks", 0) == blocks_) run_once(loop);
  }

  // Lanes that are only folded are folded first, which leaves less to send.
  void exchange(Value* part, OpKind combine, bool to_first) const {
    const std::string name(name_of(combine));
    Op* user = uses_.only(part);
    if (user && user->is(OpKind::Reduce) && user->attributes.text("combine") == name) {
      user->move_before(std::next(part->op->position)->get());
      part = user->result();
    }
    Builder after = Builder::after(part);
    const bool is_small = part->type.elements() <= kMostGathered && bytes_of(part->dtype()) >= 4;
    Op* sent = is_small ? gather(after, part->type, 1)
                        : after.create(OpKind::Exchange, {}, {part->type},
                                       {{"combine", name}, {"to_first", int64_t{to_first}}});
    Value* whole = sent->result();
    if (is_small) whole = after.reduce(whole, part->type.rank(), combine);
    whole->name = part->name;
    replace_uses(part, whole);
    sent->operands = {part};
  }

  // An exchange of `count` tiles that still lacks its operands.
  Op* gather(Builder& builder, Type type, size_t count) const {
    type.shape.emplace_back(blocks_);
    return builder.create(OpKind::Exchange, {}, std::vector(count, type));
  }

  void exchange_pair(ForOp loop, size_t i) const {
    const Values parts{loop.op->result(i), loop.op->result(i + 1)};
    Builder builder = Builder::after(loop.op);
    Op* all = gather(builder, parts[0]->type, 2);
    Op* last = loop.yielded(i + 1)->op;
    const Values whole = last->is(OpKind::Least)
                             ? least_of_parts(builder, all->result_values(), LeastOp{last}.dim())
                             : OnlineSum(builder, last).join(all->result(0), all->result(1));
    for (const size_t k : {0, 1}) replace_uses(parts[k], whole[k]);
    all->operands = parts;
  }

  static void run_once(ForOp loop) {
    Builder builder = Builder::before(loop.op);
    ValueMap map;
    map.set(loop.index(), loop.begin());
    for (size_t i = 0; i < loop.carried_count(); ++i) map.set(loop.carried(i), loop.initial(i));
    Values results = clone_ops(builder, loop.op->body(), map);
    // A rolled reduction starts from its identity.
    for (Value*& result : results) {
      if (!result->op->is(OpKind::Dot, OpKind::Least)) result = result->op->operand(1);
    }
    replace_op(loop.op, results);
  }

  Function& function_;
  Op* grid_;
  Uses uses_;
  int64_t blocks_;
  Value* rank_ = nullptr;
  Value* is_first_ = nullptr;
};

}  // namespace

void split_over_cluster(Function& function, int64_t blocks) {
  remove_dead_code(*function.body);
  Splitter(function, blocks).run();
}

}  // namespace tile
