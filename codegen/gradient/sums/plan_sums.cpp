#include "codegen/gradient/sums/plan_sums.h"

#include <map>

#include "codegen/analysis/overlap.h"
#include "codegen/analysis/trip_counts.h"
#include "codegen/gradient/nest/ownership.h"
#include "codegen/gradient/nest/tidy.h"
#include "codegen/gradient/reverse/activity.h"
#include "codegen/gradient/reverse/reverse.h"
#include "codegen/gradient/sums/carry.h"
#include "codegen/gradient/sums/transposes.h"
#include "codegen/gradient/sums/whole_tensors.h"
#include "codegen/ir/formula.h"
#include "codegen/ir/rewrite.h"

namespace tile::gradient {
namespace {

using enum OpKind;

// Of all the copies of a gradient together.
constexpr int64_t kMostCopiedElements = 1 << 24;
// A guess at a block size, before there is a config.
constexpr int64_t kUsualBlock = 128;
constexpr int64_t kLeastPart = 4;
// A wider row would spill from a GPU's registers.
constexpr int64_t kWidestCarried = 8192;

struct Buffer {
  Writes writes;
  bool is_read = false;  // Or cleared: the sums must keep their places among those accesses.
  Ops ignored;           // If it gets copies: the loops of the grid that tell them apart.
};

// Has the sums before one come after it, if they stand in blocks around it.
void put_first(Ops& sums, Ops::iterator chosen) {
  const auto is_around = [&](const Op* earlier) {
    return earlier->parent->ancestor_of(*chosen) != nullptr;
  };
  if (chosen == sums.end() || !std::all_of(sums.begin(), chosen, is_around)) return;
  for (auto sum = chosen; sum != sums.begin();) {
    Op* earlier = *--sum;
    earlier->move_before(std::next(earlier->parent->ancestor_of(*chosen)->position)->get());
  }
  std::rotate(sums.begin(), chosen, chosen + 1);
}

bool is_claim(const Op* op) { return op->is(Atomic) && !is_sum(op); }

class Planner {
 public:
  Planner(Kernel& kernel, const Policy& policy)
      : kernel_(kernel), policy_(policy), grid_(grid_loops(kernel.function)) {}

  PlannedSums run() {
    find_buffers();
    for (Buffer& buffer : buffers_) choose(buffer);
    const Ops claims =
        policy_.is_deterministic ? find_all(*kernel_.function.body, is_claim) : Ops{};
    for (Op* claim : claims) {
      for (Op* loop : grid_) {
        if (!contains(ownership_of({claim}, {}).loops, loop)) parts_[loop] = 1;
      }
    }
    cut_grid();
    for (Op* claim : claims) claim_in_order(claim);
    PlannedSums planned;
    std::vector<Total> totals;
    for (Buffer& buffer : buffers_) {
      Writes& writes = buffer.writes;
      const WholeRange range = [&](ForOp loop) {
        return whole_ranges_.contains(loop.op) ? whole_ranges_.at(loop.op)
                                               : std::pair(loop.begin(), loop.end());
      };
      const auto are_same = [&](Value* x, Value* y) { return policy_.are_same(kernel_, x, y); };
      const auto spans_alone = [&](Op* sum) { return span_tensor({sum}, range, are_same); };
      if (!buffer.is_read) put_first(writes.sums, std::ranges::find_if(writes.sums, spans_alone));
      const bool span_together = span_tensor(writes.sums, range, are_same);
      const Ops spanning = filtered(writes.sums, spans_alone);
      for (Op* sum : buffer.is_read ? Ops{} : writes.sums) {
        if (fits_in_registers(sum))
          carry_in_registers(sum, span_together || contains(spanning, sum));
      }
      // That has changed their order.
      writes.sums =
          find_all(*kernel_.function.body, [&](const Op* op) { return contains(writes.sums, op); });
      const bool spans = contains(spanning, writes.sums[0]);
      Value* gradient = writes.sums[0]->operand(0);
      const bool has_copies = copy_by_part(buffer);
      describe(buffer, spans, span_together);
      if (has_copies) totals.push_back({writes.sums[0]->operand(0), gradient});
      planned.writes.push_back(writes);
    }
    planned.later = add_up_copies(kernel_, totals, policy_);
    return planned;
  }

 private:
  const Value* buffer_of(const Op* op) const {
    return kernel_.accesses(op, Binding::Gradient)
               ? tracked_buffer(kernel_.binding_of(op->operand(0)).host)
               : nullptr;
  }

  void find_buffers() {
    for (Op* sum : find_all(*kernel_.function.body, is_sum)) {
      const auto is_its = [&](const Buffer& each) { return each.writes.buffer == buffer_of(sum); };
      if (std::ranges::none_of(buffers_, is_its)) {
        const auto reads = [&](const Op* op) {
          return !is_sum(op) && buffer_of(op) == buffer_of(sum);
        };
        buffers_.push_back({{buffer_of(sum)}, has_op(*kernel_.function.body, reads)});
      }
      Writes& writes = std::ranges::find_if(buffers_, is_its)->writes;
      writes.sums.push_back(sum);
      writes.overlaps |= policy_.overlaps(kernel_, sum);
    }
  }

  static bool are_all_apart(const Ops& sums) {
    return std::ranges::all_of(sums, [&](Op* a) {
      return std::ranges::all_of(sums, [&](Op* b) {
        return a == b || (a->is(Store) && b->is(Store) && are_apart({a}, {b}));
      });
    });
  }

  // The loops of the grid whose trips keep apart.
  Ops owned_loops(const Ops& sums) const {
    if (!are_all_apart(sums)) return filtered(ownership_of(sums, {}).loops, is_grid_loop);
    return filtered(grid_, [&](Op* loop) {
      return std::ranges::all_of(
          sums, [&](Op* sum) { return contains(ownership_of({sum}, {}).loops, loop); });
    });
  }

  bool fits_in_registers(const Op* sum) const {
    int64_t lanes = 1;
    for (const Dim dim : sum->operand(1)->type.shape) {
      if (dim.is_axis()) lanes *= kernel_.function.axes[dim.axis].attributes.integer("size", 1);
    }
    return lanes <= kWidestCarried || !dots_of_term(sum->operand(1)).empty();
  }

  int64_t trips(Op* op, int64_t block) const {
    const ForOp loop{op};
    const int64_t extent =
        policy_.estimate(kernel_, loop.end()) - policy_.estimate(kernel_, loop.begin());
    return std::max<int64_t>(
        ceil_div(extent, constant_int(loop.step()).value_or(axis_of(op) < 0 ? 1 : block)), 1);
  }

  // How many programs the loops that are cut should give together.
  int64_t wanted_parts(const Ops& cut) const {
    int64_t parts =
        2 * (policy_.target.is_gpu ? policy_.target.num_sms : policy_.target.cpu_threads);
    for (Op* loop : grid_) {
      if (!contains(cut, loop)) parts = ceil_div(parts, trips(loop, kUsualBlock));
    }
    return parts;
  }

  void choose(Buffer& buffer) {
    const Ops& sums = buffer.writes.sums;
    const Ops owned = buffer.writes.overlaps ? Ops{} : owned_loops(sums);
    const Ops others = filtered(grid_, [&](Op* loop) { return !contains(owned, loop); });
    const bool collides = buffer.writes.overlaps || std::ranges::any_of(sums, [](Op* sum) {
                            return !colliding_dims(sum).empty();
                          });
    if (others.empty() && (!collides || policy_.is_deterministic)) return;
    const auto is_plain = [&](Op* sum) {
      return sum->operand(0) == sums[0]->operand(0) && !sum->attributes.flag("shared") &&
             std::ranges::none_of(others, [&](Op* loop) { return follows(sum, loop); });
    };
    const int64_t room =
        kMostCopiedElements / std::max<int64_t>(policy_.elements(kernel_, sums[0]->operand(0)), 1);
    const bool fits = wanted_parts(others) <= std::max<int64_t>(room, 1);
    if (!buffer.is_read && !collides && std::ranges::all_of(sums, is_plain) &&
        (fits || policy_.is_deterministic)) {
      buffer.ignored = others;
      most_parts_ = std::min(most_parts_, std::max<int64_t>(room, 1));
      for (Op* loop : others) parts_.try_emplace(loop, 0);
    } else if (policy_.is_deterministic) {
      for (Op* loop : others) parts_[loop] = 1;
    } else {
      buffer.writes.is_atomic = true;
    }
  }

  // Each loop that is cut leaves one over its parts in the grid, and goes on inside it.
  void cut_grid() {
    const Ops cut = filtered(grid_, [&](Op* loop) { return parts_.contains(loop); });
    if (cut.empty()) return;
    int64_t left = std::min(wanted_parts(cut), most_parts_);
    for (Op* loop : cut) {
      if (parts_[loop] == 0) parts_[loop] = std::min(left, trips(loop, kLeastPart));
      left = std::max<int64_t>(left / parts_[loop], 1);
    }
    Builder top = kernel_.top();
    Builder b = Builder::after(grid_[0]);
    const auto nest = [&](Value* begin, Value* end, Value* step, const Attributes& attributes) {
      Op* loop = open_loop(b, begin, end, step, attributes);
      b = inside(loop);
      return loop;
    };
    std::vector<std::pair<Op*, Op*>> replaced;
    for (Op* op : grid_) {
      const ForOp old{op};
      if (!contains(cut, op)) {
        replaced.emplace_back(op, nest(old.begin(), old.end(), old.step(), op->attributes));
      } else {
        part_loops_[op] =
            nest(top.integer(0), top.integer(parts_[op]), top.integer(1), {{"dealt", 1}});
      }
    }
    for (Op* op : cut) {
      const ForOp old{op};
      const int64_t parts = parts_[op];
      const Expr span =
          (Expr{&top, trip_count(top, old)} + (parts - 1)) / parts * Expr{&top, old.step()};
      const Expr begin =
          Expr{&b, old.begin()} + Expr{&b, ForOp{part_loops_[op]}.index()} * Expr{&b, span.value};
      Value* end = min(begin + Expr{&b, span.value}, {&b, old.end()}).value;
      Op* loop = parts == 1 ? nest(old.begin(), old.end(), old.step(), op->attributes)
                            : nest(begin.value, end, old.step(), op->attributes);
      loop->attributes.erase("dealt");
      whole_ranges_[loop] = {old.begin(), old.end()};
      replaced.emplace_back(op, loop);
      if (axis_of(op) < 0) continue;
      Attributes& facts = kernel_.function.axes[axis_of(op)].attributes;
      facts.set("hint", ceil_div(facts.integer("hint", 1), parts));
    }
    for (const auto& [old, loop] : replaced) {
      ForOp{loop}.index()->name = ForOp{old}.index()->name;
      loop->location = old->location;
      replace_uses(ForOp{old}.index(), ForOp{loop}.index());
    }
    for (Op* op : grid_.back()->body().snapshot()) {
      if (!op->is(Yield)) op->move_before(b.block().last());
    }
    grid_[0]->erase();
    hoist_scalars(kernel_.function);
  }

  // Sends the sums to the copy of their program, unless there would be only one.
  bool copy_by_part(const Buffer& buffer) {
    int64_t copies = 1;
    for (Op* loop : buffer.ignored) copies *= parts_.at(loop);
    if (copies == 1) return false;
    const TensorOp gradient(buffer.writes.sums[0]->operand(0));
    Values sizes =
        mapped(ascending(gradient.rank()), [&](int64_t dim) { return gradient.size(dim); });
    sizes.insert(sizes.begin(), kernel_.top().integer(copies));
    const Binding binding{Binding::Scratch, nullptr, kernel_.unused_number(Binding::Scratch)};
    Value* tensor = kernel_.add_buffer(wide(gradient.dtype()), sizes, binding,
                                       cat(gradient.op->result()->name, "_parts"));
    for (Op* sum : buffer.writes.sums) {
      Builder b = Builder::before(sum);
      Expr copy{&b, b.integer(0)};
      for (Op* loop : buffer.ignored)
        copy = copy * parts_.at(loop) + Expr{&b, ForOp{part_loops_.at(loop)}.index()};
      sum->operands[0] = tensor;
      sum->operands.insert(sum->operands.begin() + (sum->is(Store) ? 2 : 3), copy.value);
      if (sum->is(Store))
        sum->attributes.set("dims", mapped(sum->attributes.ints("dims"),
                                           [](int64_t dim) { return dim < 0 ? dim : dim + 1; }));
    }
    return true;
  }

  void describe(Buffer& buffer, bool spans, bool span_together) const {
    Writes& writes = buffer.writes;
    const auto is_once = [&](Op* sum) {
      return !writes.overlaps && colliding_dims(sum).empty() && never_repeats(sum);
    };
    writes.is_repeated = writes.is_atomic || !std::ranges::all_of(writes.sums, is_once);
    writes.are_apart = !writes.is_repeated && !buffer.is_read && are_all_apart(writes.sums);
    Op* first = writes.sums[0];
    const Ops loops = loops_around(first);
    const auto is_always = [&](const Op* op) {
      for (; op->parent->parent; op = op->parent->parent) {
        if (op->parent->parent->is(If)) return false;
      }
      return true;
    };
    // A later sum of the same trip must be at the same place.
    const auto comes_later = [&](Op* other) {
      const Ops shared = filtered(loops, [&](const Op* loop) { return other->is_within(loop); });
      return other == first ||
             ownership_of({first, other}, filtered(shared, is_grid_loop)).has_all(shared);
    };
    writes.first_spans = spans && !writes.is_atomic && !buffer.is_read && is_once(first) &&
                         is_always(first) && std::ranges::all_of(writes.sums, comes_later);
    writes.first_spans |=
        span_together && writes.are_apart && std::ranges::all_of(writes.sums, is_always);
  }

  Kernel& kernel_;
  const Policy& policy_;
  Ops grid_;
  std::vector<Buffer> buffers_;
  // These are keyed by the loops of the grid as it was.
  std::map<Op*, int64_t> parts_;  // 0 until it is chosen.
  std::map<Op*, Op*> part_loops_;
  std::map<Op*, std::pair<Value*, Value*>> whole_ranges_;
  int64_t most_parts_ = INT64_MAX;
};

}  // namespace

PlannedSums plan_sums(Kernel& kernel, const Policy& policy) {
  return Planner(kernel, policy).run();
}

}  // namespace tile::gradient
