#include "codegen/gradient/nest/tidy.h"

#include "codegen/analysis/overlap.h"
#include "codegen/gradient/nest/nest.h"
#include "codegen/ir/rewrite.h"
#include "codegen/passes/simplify/available_ops.h"

namespace tile::gradient {
namespace {

using enum OpKind;

void hoist(Op* op, const Function& function, bool also_tiles) {
  if (!op->parent->parent || !(is_elementwise(op->kind) || op->is(Constant, BlockSize))) return;
  const Type& type = op->result()->type;
  if (type.is_tile() && !(also_tiles && is_float(type.dtype) && !op->is(Constant))) return;
  const bool needs_its_branch = type.is_tile() || op->attributes.flag("natural");
  if (!needs_its_branch && std::ranges::all_of(op->operands, is_uniform))
    return op->move_before(function.body->ancestor_of(op));
  for (Op* outer = op->parent->parent; !is_grid_loop(outer); outer = op->parent->parent) {
    const auto is_inside = [&](const Value* x) { return is_made_in(x, outer); };
    if (std::ranges::any_of(op->operands, is_inside) || (needs_its_branch && !outer->is(For)))
      return;
    op->move_before(outer);
  }
}

Value* fold_arrange(Op* op) {
  Builder b = Builder::before(op);
  const Value* from = op->operand(0);
  if (is_constant(from)) return b.constant(value_of(from->op), op->result()->type);
  const Op* inner = from->defined_by(Arrange);
  if (!inner) return nullptr;
  const Ints dims = mapped(op->attributes.ints("dims"), [&](int64_t dim) {
    return dim < 0 ? dim : inner->attributes.ints("dims")[dim];
  });
  return b.arrange(inner->operand(0), dims, op->result()->type.shape);
}

Value* fold(Op* op) {
  if (op->is(Arrange)) return fold_arrange(op);
  if (op->is(Pick) && is_constant(op->operand(0)))
    return Builder::before(op).constant(value_of(op->operand(0)->op), op->result()->type);
  if (const Op* choice = op->is(Ne) ? op->operand(0)->defined_by(Select) : nullptr) {
    const bool tests_it = constant_number(op->operand(1)) == 0.0 &&
                          constant_number(choice->operand(1)) == 1.0 &&
                          constant_number(choice->operand(2)) == 0.0;
    return tests_it && choice->operand(0)->type == op->result()->type ? choice->operand(0)
                                                                      : nullptr;
  }
  if (!is_elementwise(op->kind) || !is_float(op->result()->dtype())) return nullptr;
  Value* first = op->operand(0);
  Value* same = nullptr;
  if (op->is(Cast) && first->defined_by(Cast) && first->dtype() >= DType::F32) {
    const DType origin = first->op->operand(0)->dtype();
    if (origin < first->dtype()) same = first->op->operand(0);
  } else if (op->is(Mul, Div) && constant_number(op->operand(1)) == 1.0) {
    same = first;
  } else if (op->is(Mul) && constant_number(first) == 1.0) {
    same = op->operand(1);
  } else if (op->is(Select)) {
    same = fold_identity(Select, op->operands);
  }
  if (same && same->type == op->result()->type) return same;
  const bool is_known =
      !op->is(Composite, Cast, Bitcast) && std::ranges::all_of(op->operands, is_constant);
  return is_known ? Builder::before(op).apply(op->kind, op->operands) : nullptr;
}

void fold_all(const Block& body) {
  ValueMap folded;
  walk(body, [&](Op* op) {
    op->operands = folded(op->operands);
    if (Value* simpler = op->results.size() == 1 ? fold(op) : nullptr)
      folded.set(op->result(), simpler);
  });
}

void merge(const Block& block, AvailableOps& available, ValueMap& merged) {
  available.enter(block);
  for (Op* op : block.snapshot()) {
    op->operands = merged(op->operands);
    available.note_writes(op);
    for (const auto& inner : op->blocks) merge(*inner, available, merged);
    if (!op->blocks.empty()) available.note_writes(op);
    const Op* earlier = available.find_or_add(op);
    for (size_t i = 0; earlier && i < op->results.size(); ++i)
      merged.set(op->result(i), earlier->result(i));
  }
  available.leave();
}

void tidy(Function& function, bool also_tiles) {
  remove_dead_code(*function.body);
  fold_all(*function.body);
  walk(*function.body, [&](Op* op) { hoist(op, function, also_tiles); });
  AvailableOps available;
  ValueMap merged;
  merge(*function.body, available, merged);
  remove_dead_code(*function.body);
}

}  // namespace

void hoist_scalars(Function& function) {
  walk(*function.body, [&](Op* op) { hoist(op, function, false); });
}

void tidy(Function& function) { tidy(function, false); }

void tidy_and_hoist(Function& function) { tidy(function, true); }

}  // namespace tile::gradient
