#include "codegen/analysis/sharing.h"

#include <algorithm>

#include "codegen/analysis/accumulation.h"
#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/analysis/overlap.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

using enum OpKind;

const Op* grid_around(const Op* op) { return op->is(Grid) ? op : grid_around(op->parent->parent); }

// Whether an index is a multiple of the loop's, plus what its trips have in common.
bool follows(const Value* index, ForOp loop) {
  const Op* op = index->op;
  if (!op) return index == loop.index();
  const auto moves = [&](size_t i) { return follows(op->operand(i), loop); };
  const auto stays = [&](size_t i) { return !depends_on(op->operand(i), loop.index()); };
  if (op->is(Arrange, Cast)) return moves(0);
  if (op->is(Select)) return moves(1) && moves(2);  // As for an index that may be negative.
  return op->is(Add, Mul) && ((stays(1) && moves(0)) || (stays(0) && moves(1)));
}

// The rows of a jagged tensor begin at data. Were two of its lanes to meet, then under a larger
// block size they would meet in one scatter, which has no order either.
bool scatters_apart(ForOp loop, IndexedAccess scatter) {
  const int64_t axis = loop.op->attributes.integer("axis", -1);
  return axis >= 0 && contains(scatter.value()->type.shape, axis, &Dim::axis) &&
         std::ranges::any_of(ascending(scatter.tensor().rank()),
                             [&](int64_t dim) { return follows(scatter.index(dim), loop); });
}

// Whether each program adds floats to places of its own, the same in each trip. Their order shows.
bool sums_in_order(ForOp loop, IndexedAccess atomic) {
  if (!is_float(atomic.value()->dtype()) || atomic.op->attributes.text("combine") != "add")
    return false;
  ValueSet inputs;
  for (int dim = 0; dim < atomic.tensor().rank(); ++dim) inputs.merge(inputs_of(atomic.index(dim)));
  const Op* grid = grid_around(loop.op);
  const auto tells_apart = [&](const auto& index) {
    return inputs.contains(index.get()) || constant_int(grid->operand(index->index())) == 1;
  };
  return !inputs.contains(loop.index()) && std::ranges::all_of(grid->body().arguments, tells_apart);
}

bool is_unordered(ForOp loop, Op* write, const Effects& effects, const Uses& uses) {
  const std::vector<Op*> all = effects.accesses_to(TensorOp(write->operand(0)));
  if (write->is(Scatter)) return all.size() == 1 && scatters_apart(loop, {write});
  if (write->is(Atomic) && sums_in_order(loop, {write})) return false;
  return std::ranges::all_of(all, [&](Op* other) {
    if (write->is(Store)) {
      return is_box_access(other) &&
             (move_together(loop, {write}, {other}) || are_apart({write}, {other}));
    }
    const std::string& combine = write->attributes.text("combine");
    return other->is(Atomic) && other->attributes.text("combine") == combine && combine != "xchg" &&
           combine != "cas" && uses.of(other->result()).empty();
  });
}

// Whether what the ops of `shared` write is theirs alone, and each other effect among `ops` may
// happen in just one block, unseen by the rest.
bool can_repeat_around(const std::vector<Op*>& shared, const std::vector<Op*>& ops,
                       const Uses& uses) {
  Effects effects;
  for (Op* op : ops) {
    if (op->blocks.empty()) effects.add(op);
  }
  const auto loop_of = [&](const Op* op) {
    return std::ranges::find_if(shared, [&](const Op* loop) { return op->is_within(loop); });
  };
  const auto is_private = [&](const Op* write) {
    const TensorOp tensor(write->operand(0));
    return !effects.orders(tensor) &&
           std::ranges::all_of(effects.accesses_to(tensor), [&](const Op* other) {
             return loop_of(other) == loop_of(write) &&
                    (loop_of(write) != shared.end() || has_trait(other->kind, kWrites));
           });
  };
  const auto is_used = [&](const Value* value) { return !uses.of(value).empty(); };
  return std::ranges::all_of(effects.accesses(kWrites), is_private) &&
         std::ranges::none_of(ops, [&](Op* op) {
           return op->blocks.empty() && has_effect(op) &&
                  std::ranges::any_of(op->result_values(), is_used);
         });
}

// The ops of the program, up to the last of this loop.
std::vector<Op*> ops_through(const Op* loop, const Block& program) {
  std::vector<Op*> ops = find_all(program, [](Op*) { return true; });
  ops.erase(std::ranges::find(ops, loop->body().last()), ops.end());
  return ops;
}

// The host sizes a workspace by the grid, in 64-bit arithmetic that must give the same.
bool counts_in_integers(const Op* grid) {
  const auto is_integer = [](const Value* input) {
    return !is_float(input->dtype()) && !input->defined_by(Bitcast);
  };
  return std::ranges::all_of(grid->operands, [&](const Value* count) {
    return host_computes(count) && std::ranges::all_of(inputs_of(count), is_integer);
  });
}

}  // namespace

std::vector<Op*> outermost_loops(const Function& function) {
  return find_all(grid_of(function)->body(), [](Op* op) {
    for (const Op* outer = op->parent->parent; outer; outer = outer->parent->parent) {
      if (outer->is(For)) return false;
    }
    return op->is(For);
  });
}

bool has_unordered_effects(ForOp loop) {
  const Block& body = loop.op->body();
  const Effects effects(body);
  const Uses uses(body);
  return !has_op(body, [&](Op* op) {
    if (!op->blocks.empty() || !has_effect(op) || op->is(Assert)) return false;
    return !is_access(op) || is_ordered_atomic(op) || !is_unordered(loop, op, effects, uses);
  });
}

std::vector<Op*> independent_loops(const Function& function) {
  const Block& program = grid_of(function)->body();
  std::vector<Op*> loops = outermost_loops(function);
  const auto is_independent = [](Op* op) {
    return op->results.empty() && has_unordered_effects({op});
  };
  if (loops.empty() || !std::ranges::all_of(loops, is_independent) ||
      !can_repeat_around(loops, find_all(program, [](Op*) { return true; }), Uses(program))) {
    loops.clear();
  }
  return loops;
}

Op* accumulating_loop(const Function& function) {
  const Op* grid = grid_of(function);
  const std::vector<Op*> loops = outermost_loops(function);
  // A scan is a loop too.
  const auto first = std::ranges::find_if(
      loops, [](const Op* op) { return !op->results.empty() && !op->attributes.has("reverse"); });
  if (first == loops.end()) return nullptr;
  Op* loop = *first;
  const bool can = accumulators_of({loop}) && has_unordered_effects({loop}) &&
                   counts_in_integers(grid) && !function.attributes.flag("follows_addresses") &&
                   !has_op(grid->body(), is_ordered_atomic) &&
                   can_repeat_around({loop}, ops_through(loop, grid->body()), Uses(grid->body()));
  return can ? loop : nullptr;
}

Op* working_loop_in(ForOp loop) {
  const Block& body = loop.op->body();
  Op* inner = loop.yielded(0)->defined_by(For);
  const auto is_passed = [&](int64_t i) {
    const Value* result = loop.yielded(i);
    return result->op == inner && ForOp{inner}.initial(result->index()) == loop.carried(i);
  };
  const auto is_in_way = [&](const auto& op) {
    return has_effect(op.get()) && !op->is(Assert, Yield);
  };
  const bool works_alone = inner && inner->parent == &body && !ForOp{inner}.is_while() &&
                           inner->results.size() == loop.carried_count() &&
                           std::ranges::all_of(ascending(std::ssize(inner->results)), is_passed) &&
                           std::ranges::none_of(body.ops, [&](const auto& op) {
                             return op.get() != inner && is_in_way(op);
                           });
  return works_alone && has_unordered_effects({inner}) ? inner : nullptr;
}

bool splits_over_workspace(const Function& function, int64_t parts, const Target& target) {
  Op* loop = parts > 1 ? accumulating_loop(function) : nullptr;
  if (!loop) return false;
  const auto is_narrow = [](const Value* result) { return is_narrow_float(result->dtype()); };
  return parts > target.max_cluster || std::ranges::any_of(loop->result_values(), is_narrow) ||
         !loop->parent->parent->is(Grid) ||
         std::ranges::any_of(*accumulators_of({loop}), &Accumulator::is_looked_at);
}

bool host_computes(const Value* scalar) {
  return std::ranges::all_of(inputs_of(scalar), [](const Value* input) {
    return input->op && input->type.is_scalar() &&
           (is_elementwise(input->op->kind) || input->op->is(Param, Constant, BlockSize));
  });
}

bool host_knows(ForOp loop) {
  return std::ranges::all_of(Values{loop.begin(), loop.end(), loop.step()}, host_computes);
}

}  // namespace tile
