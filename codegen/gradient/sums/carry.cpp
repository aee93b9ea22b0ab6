#include "codegen/gradient/sums/carry.h"

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/overlap.h"
#include "codegen/gradient/nest/kernel.h"
#include "codegen/ir/rewrite.h"

namespace tile::gradient {
namespace {

using enum OpKind;

// Whether arithmetic alone makes it, from values that stand outside the op.
bool is_same_in(const Value* value, const Op* around) {
  const auto sources = [&](const Value* x) {
    return x->op && is_made_in(x, around) ? x->op->operands : Values{};
  };
  return std::ranges::all_of(walk_back({value}, sources), [&](const Value* x) {
    return !is_made_in(x, around) ||
           (x->op && (x->op->is(Constant, Iota, Arrange) || is_elementwise(x->op->kind)));
  });
}

Value* copy_outside(Builder& b, Value* value, const Op* around, ValueMap& copies) {
  if (!is_made_in(value, around) || copies.has(value)) return copies(value);
  for (Value* operand : value->op->operands) copy_outside(b, operand, around, copies);
  return clone(b, value->op, copies)->result();
}

// The operand in which a term is linear, if its others are the same in every trip; else null.
Value* linear_operand(const Value* term, const Op* loop) {
  const Op* op = term->op;
  if (!op || !is_made_in(term, loop)) return nullptr;
  const bool only_moves = op->is(Arrange) && op->operand(0)->type.rank() <= term->type.rank() &&
                          !is_dot(op->operand(0)->op) &&
                          std::ranges::count_if(op->operand(0)->type.shape, &Dim::is_axis) ==
                              std::ranges::count_if(term->type.shape, &Dim::is_axis);
  const bool scales =
      op->is(Mul) && op->operand(1)->type.is_scalar() && is_same_in(op->operand(1), loop);
  const bool masks = op->is(Mask) && fill_of(op).bits == 0 && is_same_in(op->operand(1), loop);
  return only_moves || scales || masks ? op->operand(0) : nullptr;
}

// What `total` is after `outer`, which holds the sum, if it grows where that stands.
using Growth = std::function<Value*(Builder&, Value*)>;
Value* carry(Op* outer, Op* sum, Value* total, const Growth& grown) {
  if (outer == sum) {
    Builder b = Builder::before(sum);
    return grown(b, total);
  }
  if (outer->is(For)) {
    const size_t i = add_carried(outer, total);
    Value* next = carry(outer->body().ancestor_of(sum), sum, ForOp{outer}.carried(i), grown);
    ForOp{outer}.yielded(i) = next;
    return outer->result(i);
  }
  for (const auto& side : outer->blocks) {
    Op* inner = side->ancestor_of(sum);
    Value* next = inner ? carry(inner, sum, total, grown) : total;
    side->last()->operands.push_back(next);
  }
  return outer->add_result(total->type);
}

}  // namespace

void carry_in_registers(Op* sum, bool is_inside) {
  Op* loop = nullptr;
  for (Op* outer : loops_around(sum)) {
    const auto stays = [&](const Value* x) { return is_same_in(x, outer); };
    if (!loop && !is_grid_loop(outer) && std::ranges::all_of(address_of(sum), stays)) loop = outer;
  }
  if (!loop) return;
  Value* term = sum->operand(1);
  while (Value* inner = linear_operand(term, loop)) term = inner;

  Builder before = Builder::before(loop);
  ValueMap map;
  map.set(term, carry(loop, sum, filled(before, term->type, 0),
                      [&](Builder& b, Value* total) { return accumulated(b, total, term); }));
  Value* is_reached = is_inside ? nullptr
                                : carry(loop, sum, before.boolean(false),
                                        [](Builder& b, Value*) { return b.boolean(true); });
  Builder after = Builder::after(loop);
  after.location = sum->location;
  Op* guard = is_reached ? after.branch(
                               is_reached, [](Builder&) { return Values{}; },
                               [](Builder&) { return Values{}; })
                         : nullptr;
  Builder b = guard ? inside(guard) : after;
  for (Value*& operand : sum->operands) operand = copy_outside(b, operand, loop, map);
  Op* mark = b.create(Yield, {});
  sum->move_before(mark);
  mark->erase();
}

}  // namespace tile::gradient
