// Without a producer, the threads that compute also fetch the operands of later trips: into a ring
// by asynchronous copies, or else into registers.
//
//   pipeline_copies, with 3 slots             prefetch_operands
//   fill(0); fill(1)                          x = load(0)
//   for k: await; dot(take); fill(k + 2)      for k: s = stage(x); x = load(k + 1); dot(s)
#include <algorithm>
#include <ranges>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/analysis/integers.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// A quarter of a thread's registers.
constexpr int64_t kMostPrefetchedBytes = 256;
constexpr int64_t kLeastCarriedBytes = 64;
constexpr int64_t kMostFactors = 256;

bool may_repeat(ForOp loop) {
  return !provably_at_most(Affine::of(loop.end()),
                           Affine::of(loop.begin()) + Affine::of(loop.step()));
}

// The assertions that may be what keeps an op of a loop's body inside its tensor.
std::vector<Op*> guards_of(const Op* op) {
  std::vector<Op*> guards;
  for (auto each = op->parent->ops.begin(); each != op->position; ++each) {
    if ((*each)->is(OpKind::Assert) && (*each)->operand(0)->type.is_scalar() &&
        !(*each)->attributes.flag("early"))
      guards.push_back(each->get());
  }
  return guards;
}

// Whether a load or fill of the loop's body gives the same whenever it is run for a given index.
bool can_run_early(const Op* access, ForOp loop, const Function& function) {
  const Effects effects(*function.body);
  const auto is_timeless = [&](const Op* op) {
    return op && op->blocks.empty() && (op == access || !has_effect(op)) &&
           (!is_access(op) || effects.never_changes(TensorOp(op->operand(0))));
  };
  const auto is_known = [&](const Value* value) {
    return value->block() != access->parent || value == loop.index() || is_timeless(value->op);
  };
  Values needed = access->operands;
  for (const Op* guard : guards_of(access)) needed.push_back(guard->operand(0));
  return !loop.is_while() && is_timeless(access) &&
         std::ranges::all_of(needed, [&](const Value* operand) {
           return std::ranges::all_of(inputs_of(operand), is_known);
         });
}

struct LaterTrip {
  Value* exists;
  Value* index;  // The present one if it does not, which is safe to compute with.
};

LaterTrip trip_after(Builder& builder, ForOp loop, Value* lead) {
  Value* exists = builder.less(builder.add(loop.index(), lead), loop.end());
  Value* leap = builder.mul(builder.cast(exists, loop.index()->dtype()), lead);
  return {exists, builder.add(loop.index(), leap)};
}

// Copies ops of a loop's body, with all that they need from it, for another index.
class OtherTrip {
 public:
  OtherTrip(Builder& builder, ForOp loop, Value* index) : builder_(builder) {
    map_.set(loop.index(), index);
  }

  Op* copy(const Op* op) {
    if (is_access(op)) {
      for (const Op* guard : guards_of(op)) {
        if (guards_.insert(guard).second) copy(guard);
      }
    }
    for (const Value* value : op->operands) {
      if (value->block() == op->parent && !map_.has(value)) copy(value->op);
    }
    Op* copied = clone(builder_, op, map_);
    // Copies of copies would double with each load.
    if (is_access(op) || op->is(OpKind::Assert)) copied->attributes.set("early", 1);
    return copied;
  }

 private:
  Builder& builder_;
  ValueMap map_;
  std::unordered_set<const Op*> guards_;  // Those that are copied.
};

// The load for the next trip starts just before `place`.
void prefetch(ForOp loop, Op* load, Op* place) {
  const Type type = load->result()->type;
  Builder before = Builder::before(loop.op);
  const Op* first = before.branch(
      before.less(loop.begin(), loop.end()),
      [&](Builder& inside) {
        return OtherTrip(inside, loop, loop.begin()).copy(load)->result_values();
      },
      [&](Builder& inside) { return Values{inside.constant({}, type)}; });

  // The last trip fetches its own tile again, which spares a branch.
  Builder ahead = Builder::before(place);
  const LaterTrip later = trip_after(ahead, loop, loop.step());
  Value* next = OtherTrip(ahead, loop, later.index).copy(load)->result();

  loop.op->operands.push_back(first->result());
  loop.op->add_result(type, load->result()->name);
  loop.op->body().last()->operands.push_back(next);
  replace_op(load, {loop.op->body().add_argument(type, load->result()->name)});
}

// Lets the load also bring the box of the trip after its own into the cache.
void prefetch_next_box(ForOp loop, BoxAccess box) {
  const auto step = constant_int(loop.step());
  for (int64_t dim = 0; step && dim < box.tensor().rank(); ++dim) {
    if (Affine::of(box.origin(dim)).coefficient(loop.index()) == 1)
      box.op->attributes.set("l2_ahead", Ints{dim, *step});
  }
}

// A loop that carries large tiles leaves room for few blocks, and they load nothing while they
// reduce. The same goes for one that selects or scans.
void prefetch_rows(ForOp loop, const Function& function) {
  const std::vector<Op*> ops = loop.op->body().snapshot();
  const auto reduce = std::ranges::find_if(
      ops, [](const Op* op) { return op->is(OpKind::Reduce, OpKind::Least, OpKind::Scan); });
  const int64_t threads = function.attributes.integer("threads");
  int64_t carried = 0;
  for (const Value* result : loop.op->result_values()) carried += result->type.bytes();
  if (reduce == ops.end()) return;
  if (carried < kLeastCarriedBytes * threads && (*reduce)->is(OpKind::Reduce)) return;
  int64_t room = kMostPrefetchedBytes * threads;
  for (Op* load : std::ranges::subrange(ops.begin(), reduce)) {
    if (!load->is(OpKind::Load) || !depends_on(load->result(), loop.index()) ||
        load->result()->type.bytes() > room || !can_run_early(load, loop, function)) {
      continue;
    }
    room -= load->result()->type.bytes();
    prefetch_next_box(loop, {load});
    prefetch(loop, load, *reduce);
  }
}

// Whether a thread can hold it in a few registers: a scalar, or a vector.
bool loads_factors(const Op* op) {
  return op->is(OpKind::Load, OpKind::Gather) && !op->attributes.flag("early") &&
         op->result()->type.rank() <= 1 && op->result()->type.elements() <= kMostFactors;
}

// Such as the scales of a step's product, which take longer to come than its dots take to run.
void prefetch_factors(ForOp loop, const Function& function) {
  const Block& body = loop.op->body();
  const auto loads = filtered(body.snapshot(), loads_factors);
  // One that is carried cannot be run early again for another's sake, so the last goes first.
  for (Op* load : std::views::reverse(loads)) {
    if (can_run_early(load, loop, function)) prefetch(loop, load, body.ops.front().get());
  }
}

// With no later trip to load for, they at least start before the block's first dot.
void start_factors_first(const Block& block, const Effects& effects) {
  const std::vector<Op*> ops = block.snapshot();
  const auto first = std::ranges::find_if(ops, [](const Op* op) {
    return op->is(OpKind::Take) || (op->is(OpKind::For) && has_op(op->body(), OpKind::Wgmma));
  });
  std::vector<Op*> later(first, ops.end());
  for (Op* load : filtered(later, loads_factors)) {
    if (!load->is(OpKind::Load) || !effects.never_changes(TensorOp(load->operand(0))) ||
        !guards_of(load).empty())
      continue;
    const ValueSet inputs = inputs_of(load->result());
    const auto moved = filtered(later, [&](const Op* op) {
      return std::ranges::any_of(op->result_values(),
                                 [&](const Value* v) { return inputs.contains(v); });
    });
    const auto can_move = [&](const Op* op) {
      return op == load || is_elementwise(op->kind) || op->is(OpKind::Constant);
    };
    if (!std::ranges::all_of(moved, can_move)) continue;
    for (Op* op : moved) {
      op->move_before(*first);
      std::erase(later, op);
    }
  }
}

void await_copies(Builder& builder, int64_t leave) {
  builder.create(OpKind::AwaitCopies, {}, {}, {{"leave", leave}});
  builder.create(OpKind::Barrier, {});
}

// Every trip commits one group, even an empty one, so that a wait can count them.
void fill_for_trip(Builder& builder, ForOp loop, Value* index, const std::vector<Op*>& fills) {
  builder.when(builder.less(index, loop.end()), [&](Builder& inside) {
    OtherTrip trip(inside, loop, index);
    for (const Op* fill : fills) trip.copy(fill);
  });
  builder.create(OpKind::CommitCopies, {});
}

// With no branch around them, the copies and their addresses overlap the end of the dot. The last
// operand of a `conditional` fill says whether it happens at all.
void fill_behind(Op* dot, ForOp loop, Value* lead, const std::vector<Op*>& fills) {
  Builder builder = Builder::after(dot->result());
  const LaterTrip later = trip_after(builder, loop, lead);
  OtherTrip trip(builder, loop, later.index);
  for (const Op* fill : fills) {
    Op* early = trip.copy(fill);
    early->attributes.set("conditional", 1);
    early->operands.back() = later.exists;
  }
  builder.create(OpKind::CommitCopies, {});
}

// A trip's barrier shows both that its tiles have come and that those of the trip before are read.
void fill_ahead(ForOp loop, const Function& function) {
  std::vector<Op*> fills = loop.op->body().snapshot();
  const auto stages = [](const Op* fill) {
    return fill->operand(1)->op->attributes.integer("stages");
  };
  // An inner loop may have a copy of the same fill, and its trips come in between.
  const std::vector<Op*> nested = find_all(loop.op->body(), OpKind::Fill);
  const auto has_own_ring = [&](const Op* fill) {
    return std::ranges::count(nested, fill->operand(1),
                              [](const Op* op) { return op->operand(1); }) == 1;
  };
  std::erase_if(fills, [&](const Op* op) {
    return !op->is(OpKind::Fill) || !has_own_ring(op) ||
           !op->operand(1)->op->attributes.flag("streams") || stages(op) < 2 ||
           !can_run_early(op, loop, function);
  });
  if (fills.empty()) return;
  const int64_t distance = stages(fills[0]) - 1;
  Builder before = Builder::before(loop.op);
  Value* lead = before.mul(loop.step(), distance);
  before.create(OpKind::Barrier, {});
  before.loop(loop.begin(), before.add(loop.begin(), lead), loop.step(), {},
              [&](Builder& inside, Value* index, const Values&) {
                fill_for_trip(inside, loop, index, fills);
                return Values{};
              });
  Builder top = Builder::at_start(loop.op->body(), loop.op->location);
  await_copies(top, distance - 1);
  const std::vector<Op*> dots = filtered(loop.op->body().snapshot(), is_dot);
  // Copies that start behind a dot need another to end during.
  if (dots.size() > (distance > 1 ? 0 : 1)) {
    fill_behind(dots[0], loop, lead, fills);
  } else {
    fill_for_trip(top, loop, top.add(loop.index(), lead), fills);
  }
  for (Op* fill : fills) fill->erase();
}

// Any other fill waits until its slot is read, and is awaited before the next dot.
void await_other_fills(const Block& block) {
  bool is_filling = false;
  for (Op* op : block.snapshot()) {
    for (const auto& inner : op->blocks) await_other_fills(*inner);
    Builder before = Builder::before(op);
    const auto has_dot = [](const auto& inner) { return has_op(*inner, OpKind::WarpDot); };
    if (op->is(OpKind::Fill) && !op->attributes.flag("early")) {
      if (!std::exchange(is_filling, true)) before.create(OpKind::Barrier, {});
    } else if (is_filling &&
               (op->is(OpKind::WarpDot) || std::ranges::any_of(op->blocks, has_dot))) {
      before.create(OpKind::CommitCopies, {});
      await_copies(before, 0);
      is_filling = false;
    }
  }
}

}  // namespace

void prefetch_operands(Function& function) {
  for (Op* op : find_all(*function.body, is_innermost_loop)) {
    const Block& body = op->body();
    if (!may_repeat({op})) continue;
    int64_t room = kMostPrefetchedBytes * function.attributes.integer("threads");
    const std::vector<Op*> dots = filtered(body.snapshot(), is_dot);
    if (dots.empty()) prefetch_rows({op}, function);
    for (Op* dot : dots) {
      std::unordered_set<const Value*> inputs;
      for (const Value* operand : {dot->operand(0), dot->operand(1)}) {
        if (!comes_from_dot(operand)) inputs.merge(inputs_of(operand));
      }
      for (Op* load : body.snapshot()) {
        if (!load->is(OpKind::Load) || !inputs.contains(load->result())) continue;
        const Type& type = load->result()->type;
        const int64_t bytes = type.bytes();
        if (!type.is_tile() || bytes > room || load->attributes.flag("early") ||
            !can_run_early(load, {op}, function)) {
          continue;
        }
        room -= bytes;
        prefetch({op}, load, dot);
      }
    }
    if (has_op(body, OpKind::Wgmma)) prefetch_factors({op}, function);
  }
  if (const std::vector<Op*> roles = find_all(*function.body, OpKind::Roles); !roles.empty()) {
    const Effects effects(*function.body);
    start_factors_first(roles[0]->body(), effects);
    for (const Op* loop : find_all(roles[0]->body(), OpKind::For))
      start_factors_first(loop->body(), effects);
  }
  remove_dead_code(*function.body);
}

void pipeline_copies(Function& function) {
  if (function.attributes.has("producer_threads")) return;
  for (Op* loop : find_all(*function.body, OpKind::For)) fill_ahead({loop}, function);
  await_other_fills(*function.body);
}

}  // namespace tile
