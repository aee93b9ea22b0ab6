#include "codegen/gradient/sums/merge_sums.h"

#include "codegen/analysis/effects.h"
#include "codegen/analysis/integers.h"
#include "codegen/analysis/overlap.h"
#include "codegen/gradient/reverse/retile.h"
#include "codegen/gradient/reverse/reverse.h"
#include "codegen/ir/rewrite.h"

namespace tile::gradient {
namespace {

using enum OpKind;

// The ops of its loop that a sum needs, in order. Nothing if they are not free to run elsewhere.
std::optional<Ops> slice_of(const Op* sum, ForOp loop, const Effects& kernel) {
  const auto sources = [&](const Value* x) {
    return x->op && is_made_in(x, loop.op) ? x->op->operands : Values{};
  };
  const ValueSet needed = walk_back({sum->operands.begin(), sum->operands.end()}, sources);
  const auto can_move = [&](const Value* x) {
    if (!is_made_in(x, loop.op) || x == loop.index()) return true;
    const Op* op = x->op;
    return op && op->blocks.empty() && !op->is(Dot) && !has_effect(op) &&
           !(is_access(op) && kernel.may_write(TensorOp(op->operand(0))));
  };
  if (!std::ranges::all_of(needed, can_move)) return std::nullopt;
  return filtered(loop.op->body().snapshot(), [&](const Op* op) {
    return std::ranges::any_of(op->result_values(),
                               [&](const Value* x) { return needed.contains(x); });
  });
}

bool merge(const Kernel& kernel, Op* first, Op* second) {
  const ForOp from{first->parent->parent};
  const ForOp to{second->parent->parent};
  const Effects effects(*kernel.function.body);
  const auto suits = [&](Op* op) {
    return op->is(For) && !is_grid_loop(op) && !ForOp{op}.is_while() &&
           !op->attributes.flag("reverse") && tiles_freely(kernel.function, op);
  };
  if (!first->is(Store) || !second->is(Store) || first->operand(0) != second->operand(0) ||
      first->attributes != second->attributes || from.op == to.op || !suits(from.op) ||
      !suits(to.op) || from.op->parent != to.op->parent || !are_equal(from.begin(), to.begin()) ||
      !are_equal(from.end(), to.end()) || from.index()->type != to.index()->type ||
      !std::ranges::all_of(effects.accesses_to(TensorOp(first->operand(0))), is_sum)) {
    return false;
  }
  const auto slice = slice_of(first, from, effects);
  if (!slice) return false;
  ValueMap map;
  map.set(from.index(), to.index());
  map.set(from.step(), to.step());
  Builder b = Builder::before(second);
  for (const Op* op : *slice) {
    for (Value* result : clone(b, op, map)->result_values())
      std::ranges::replace(result->type.shape, Dim::of_axis(static_cast<int>(axis_of(from.op))),
                           Dim::of_axis(static_cast<int>(axis_of(to.op))));
  }
  Value* term = map(first->operand(1));
  const auto same = [](const Value* x, const Value* y) { return are_alike(x, y); };
  if (term->type != second->operand(1)->type ||
      !std::ranges::equal(map(address_of(first)), address_of(second), same))
    return false;
  second->operands[1] = b.add(second->operand(1), term);
  first->erase();
  return true;
}

}  // namespace

void merge_sums(Kernel& kernel) {
  const Ops sums = find_all(*kernel.function.body, is_sum);
  for (auto first = sums.begin(); first != sums.end(); ++first) {
    auto second = std::next(first);
    while (second != sums.end() && !merge(kernel, *first, *second)) ++second;
  }
}

}  // namespace tile::gradient
