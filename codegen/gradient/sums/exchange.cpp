#include "codegen/gradient/sums/exchange.h"

#include <ranges>

#include "codegen/analysis/overlap.h"
#include "codegen/gradient/nest/ownership.h"
#include "codegen/gradient/nest/place.h"
#include "codegen/gradient/nest/tidy.h"
#include "codegen/gradient/reverse/reverse.h"
#include "codegen/gradient/reverse/sweep.h"
#include "codegen/gradient/sums/merge_sums.h"
#include "codegen/gradient/sums/ranges.h"
#include "codegen/gradient/sums/renest.h"
#include "codegen/gradient/sums/tile_rows.h"
#include "codegen/gradient/sums/transposes.h"
#include "codegen/ir/rewrite.h"

namespace tile::gradient {
namespace {

using enum OpKind;

// Sums of one block that need one order of its loops.
struct Group {
  Block* block;
  std::vector<bool> is_summed;  // For each loop around it.
  Ints sums;                    // By their places among all the kernel's.

  // The last loop that moves outwards.
  size_t innermost_lifted() const {
    return is_summed.rend() - std::find(is_summed.rbegin(), is_summed.rend(), false) - 1;
  }
};

Ops sums_of(const Kernel& kernel) { return find_all(*kernel.function.body, is_sum); }

// A copy with these sums alone.
Kernel slice(const Kernel& kernel, const Ints& kept) {
  Kernel copy = clone(kernel);
  const Ops sums = sums_of(copy);
  const auto is_dropped = [&](Op* op) {
    return has_trait(op->kind, kWrites) &&
           !contains(kept, std::ranges::find(sums, op) - sums.begin());
  };
  for (Op* write : find_all(*copy.function.body, is_dropped)) {
    Builder b = Builder::before(write);
    replace_op(write, write->results.empty()
                          ? Values{}
                          : Values{read_like(b, write, write->operand(0), address_of(write))});
  }
  remove_dead_code(*copy.function.body);
  return copy;
}

// For a kernel that has only this sum. Nothing if its loops are to stay as they are.
std::optional<std::vector<bool>> order_for(const Kernel& kernel, Op* sum) {
  const Ops loops = loops_around(sum);
  const auto carries = [](const Op* loop) { return !loop->results.empty(); };
  if (std::ranges::any_of(loops, carries) || !end_loops_at_guards(sum)) return std::nullopt;
  const Values indices = indices_of(sum);
  std::vector<bool> is_summed;
  for (Op* loop : loops)
    is_summed.push_back(std::ranges::none_of(
        indices, [&](const Value* x) { return depends_on(x, ForOp{loop}.index()); }));
  int uneven = 0;
  for (size_t inner = loops.size(); inner-- > 0;) {
    Ops tied{loops[inner]};  // Those whose bounds its range will follow.
    for (size_t outer = inner; outer-- > 0 && !is_summed[inner];) {
      const auto follows_it = [&](Op* loop) { return range_follows({loop}, {loops[outer]}); };
      if (!is_summed[outer] || std::ranges::none_of(tied, follows_it)) continue;
      tied.push_back(loops[outer]);
      is_summed[outer] =
          uneven++ == 0 && can_exchange_ranges(kernel.function, {loops[outer]}, {loops[inner]});
    }
  }
  const size_t first = std::ranges::find(is_summed, true) - is_summed.begin();
  const bool lifts = std::find(is_summed.begin() + static_cast<int64_t>(first), is_summed.end(),
                               false) != is_summed.end();
  return lifts ? std::optional(is_summed) : std::nullopt;
}

// The last loop that a sum's address follows, or else the first of all.
Op* innermost_followed(Op* sum) {
  const Ops loops = loops_around(sum);
  const Ops followed = filtered(loops, [&](Op* loop) { return follows(sum, loop); });
  return followed.empty() ? loops.front() : followed.back();
}

// Whether computing it again in each trip costs no more than loading it.
bool is_cheap(const Value* value, const Effects& kernel) {
  const auto sources = [](const Value* x) {
    return x->op && !is_uniform(x) ? x->op->operands : Values{};
  };
  return std::ranges::all_of(walk_back({value}, sources), [&](const Value* x) {
    const Op* op = x->op;
    if (op && is_unrepeatable(op, kernel)) return false;
    if (!op || op->is(Load, Gather, Arrange, Mask, Constant, Iota) || is_uniform(x)) return true;
    return is_elementwise(op->kind) &&
           (x->type.is_scalar() || !is_float(x->dtype()) || (op->is(Cast) && x->type.rank() == 1));
  });
}

// What the loop takes from the loops around it that is not cheap.
Values costly_inputs(const Op* loop, const Ops& sums) {
  std::vector<const Value*> roots;
  for (const Op* sum : sums) roots.insert(roots.end(), sum->operands.begin(), sum->operands.end());
  const auto is_passed = [&](const Value* x) {
    return is_made_in(x, loop) || x->defined_by(Arrange) || x->defined_by(Mask);
  };
  const ValueSet reached = walk_back(roots, [&](const Value* x) {
    return !is_passed(x) ? Values{} : x->op ? all_operands(x->op) : direct_sources(x);
  });
  const Block& body = *loops_around(loop).at(0)->parent;
  const Effects effects(body);
  Values found;
  for (const Op* op : find_all(body, [](const Op*) { return true; })) {
    for (Value* x : op->result_values()) {
      if (reached.contains(x) && !is_passed(x) && !is_cheap(x, effects)) found.push_back(x);
    }
  }
  return found;
}

class Groups {
 public:
  Groups(Kernel& kernel, const Policy& policy)
      : kernel_(kernel),
        policy_(policy),
        sums_(sums_of(kernel)),
        first_stored_(kernel.unused_number(Binding::Scratch)) {}

  std::vector<Kernel> run() {
    find_groups();
    std::erase_if(groups_, [&](const Group& group) { return !stores_inputs_of(group); });
    join_by_atomics();
    std::vector<Kernel> made;
    for (const Group& group : groups_) made.push_back(kernel_for(group));
    for (const Group& group : groups_) {
      for (const int64_t sum : group.sums) sums_[sum]->erase();
    }
    return made;
  }

 private:
  void find_groups() {
    for (int64_t i = 0; i < std::ssize(sums_); ++i) {
      if (dots_of_term(sums_[i]->operand(1)).empty() || !may_leave(sums_[i])) continue;
      const Kernel alone = slice(kernel_, {i});
      const auto order = order_for(alone, sums_of(alone)[0]);
      if (!order) continue;
      const auto is_like = [&](const Group& group) {
        return group.block == sums_[i]->parent && group.is_summed == *order;
      };
      if (std::ranges::none_of(groups_, is_like)) groups_.push_back({sums_[i]->parent, *order, {}});
      std::ranges::find_if(groups_, is_like)->sums.push_back(i);
    }
  }

  // Whether it can run after the rest of the kernel, given what the loops around its own computed.
  bool may_leave(Op* sum) const {
    const Effects effects(*kernel_.function.body);
    const auto is_ordered = [&](const Value* x) {
      return x->op && is_unrepeatable(x->op, effects);
    };
    const auto is_near = [&](const Value* x) {
      return is_ordered(x) && is_made_in(x, innermost_followed(sum));
    };
    const Values deciding = deciding_values(sum);
    return std::ranges::all_of(effects.accesses_to(TensorOp(sum->operand(0))), is_sum) &&
           std::ranges::none_of(
               sum->operands,
               [&](const Value* x) { return std::ranges::any_of(inputs_of(x), is_near); }) &&
           std::ranges::none_of(deciding, [&](const Value* x) {
             return std::ranges::any_of(inputs_of(x), is_ordered);
           });
  }

  Ops ops_of(const Ints& sums) const {
    return mapped(sums, [&](int64_t i) { return sums_[i]; });
  }
  Op* lifted_loop(const Group& group) const {
    return loops_around(sums_[group.sums[0]]).at(group.innermost_lifted());
  }

  // Has the loop load them, unless one would be much larger than any tensor of the kernel.
  bool stores_inputs_of(const Group& group) {
    int64_t largest = 0;
    for (const Op* access : find_all(*kernel_.function.body, is_access)) {
      if (!kernel_.accesses(access, Binding::Scratch))
        largest = std::max(largest, policy_.elements(kernel_, access->operand(0)));
    }
    const Values inputs = costly_inputs(lifted_loop(group), ops_of(group.sums));
    std::vector<Place> places;
    for (const Value* value : inputs) {
      if (stored_.contains(value)) continue;
      const auto place = Place::make(kernel_, value, loops_around(value->op), Binding::Scratch);
      if (!place || policy_.elements(kernel_, place->tensor()) > 2 * largest + 4096) return false;
      places.push_back(*place);
    }
    auto place = places.begin();
    for (Value* value : filtered(inputs, [&](const Value* x) { return !stored_.contains(x); })) {
      Builder b = Builder::after(value);
      place++->store(b, value);
      stored_.insert(value);
    }
    return true;
  }

  // Where the target adds tiles to memory beside its dots, that is faster than running those twice.
  void join_by_atomics() {
    if (policy_.is_deterministic || !policy_.target.has_tma || !policy_.target.has_wgmma) return;
    for (int64_t i = 0; i < std::ssize(sums_); ++i) {
      const Ops dots = dots_of_term(sums_[i]->operand(1));
      const auto has_it = [&](const Group& group) { return contains(group.sums, i); };
      const auto group = std::ranges::find(groups_, sums_[i]->parent, &Group::block);
      if (dots.empty() || !may_leave(sums_[i]) || group == groups_.end() ||
          std::ranges::any_of(groups_, has_it) || bytes_of(dots[0]->operand(0)->dtype()) != 2)
        continue;
      const auto is_stored = [&](const Value* x) { return stored_.contains(x); };
      const bool repeats_dots = std::ranges::any_of(dots[0]->operands, [&](const Value* x) {
        return std::ranges::any_of(inputs_of(x), [&](const Value* y) {
          return is_dot(y->op) && y->op->parent == group->block;
        });
      });
      if (!repeats_dots ||
          !std::ranges::all_of(costly_inputs(lifted_loop(*group), {sums_[i]}), is_stored))
        continue;
      sums_[i]->attributes.set("shared", 1);
      group->sums.push_back(i);
    }
  }

  Kernel kernel_for(const Group& group) const {
    Kernel kernel = clone(kernel_);
    const auto is_kept = [&](const Op* op) {
      return op->is(Store) && kernel.accesses(op, Binding::Scratch) &&
             kernel.binding_of(op->operand(0)).number >= first_stored_;
    };
    for (Op* store : find_all(*kernel.function.body, is_kept)) {
      Builder b = Builder::after(store);
      replace_uses(store->operand(1), read_like(b, store, store->operand(0), address_of(store)));
    }
    kernel = slice(kernel, group.sums);
    const Ops loops = loops_around(sums_of(kernel)[0]);
    lift_transposes(kernel.function);
    tidy(kernel.function);
    // A sum that only joins the others may follow that loop, so one of theirs is asked.
    end_loops_at_guards(filtered(sums_of(kernel), [](const Op* sum) {
                          return !sum->attributes.flag("shared");
                        }).at(0));
    for (size_t inner = 0; inner < loops.size(); ++inner) {
      for (size_t outer = 0; outer < inner && !group.is_summed[inner]; ++outer) {
        if (group.is_summed[outer] && range_follows({loops[inner]}, {loops[outer]}))
          exchange_ranges(kernel.function, {loops[outer]}, {loops[inner]});
      }
    }
    Ops order;
    const auto take = [&](const auto& test) {
      for (size_t i = 0; i < loops.size(); ++i) {
        if (!contains(order, loops[i]) && test(i)) order.push_back(loops[i]);
      }
    };
    take([&](size_t i) {
      return !group.is_summed[i] && std::ranges::all_of(loops[i]->operands, is_uniform);
    });
    const size_t in_grid = order.size();
    take([&](size_t i) { return !group.is_summed[i]; });
    take([](size_t) { return true; });
    renest(kernel.function, order, in_grid);
    tidy(kernel.function);
    start_dots_early(kernel.function);
    if (in_grid < static_cast<size_t>(std::ranges::count(group.is_summed, false)))
      widen_grid(kernel);
    return kernel;
  }

  Kernel& kernel_;
  const Policy& policy_;
  Ops sums_;
  int64_t first_stored_;  // Earlier Scratch buffers are tapes.
  std::vector<Group> groups_;
  ValueSet stored_;
};

}  // namespace

std::vector<Kernel> exchange_loops(Kernel kernel, const Policy& policy) {
  untranspose_sums(kernel.function);
  merge_sums(kernel);
  tidy(kernel.function);
  std::vector<Kernel> kernels = Groups(kernel, policy).run();
  tidy(kernel.function);
  if (grid_loops(kernel.function).empty()) return kernels;
  tile_rows(kernel);
  kernels.insert(kernels.begin(), std::move(kernel));
  return kernels;
}

}  // namespace tile::gradient
