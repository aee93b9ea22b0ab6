// One sweep visits the ops in program order, so each sees operands that are already simple. Nothing
// searches for uses: a replacement is recorded, and each op looks up its operands when it is
// visited.
#include <algorithm>

#include "codegen/ir/access.h"
#include "codegen/ir/rewrite.h"
#include "codegen/passes/passes.h"
#include "codegen/passes/simplify/available_ops.h"
#include "codegen/passes/simplify/folds.h"

namespace tile {
namespace {

bool is_scalar_arithmetic(const Op& op) {
  if (op.is(OpKind::Offset)) return true;
  if (!is_elementwise(op.kind) && !op.is(OpKind::Constant)) return false;
  // A bare division may trap where the loop does not run.
  if (op.attributes.flag("natural") && !constant_int(op.operand(1))) return false;
  return op.result()->type.is_scalar();
}

void hoist(Op* op) {
  if (!is_scalar_arithmetic(*op)) return;
  const auto is_local = [&](const Value* value) { return value->block() == op->parent; };
  while (op->parent->parent && op->parent->parent->is(OpKind::For) &&
         std::ranges::none_of(op->operands, is_local)) {
    op->move_before(op->parent->parent);
  }
}

class Sweep {
 public:
  // Returns whether it learnt something too late to use it.
  bool run(Block& body) {
    visit(body);
    return again_;
  }

 private:
  Value* current(Value* value) const {
    for (Value* next = replaced_(value); next != value; next = replaced_(value)) value = next;
    return value;
  }

  // The op lives until the sweep ends, since the analyses may remember its results.
  void replace(Op* op, const Values& results) {
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i]->name.empty()) results[i]->name = op->result(i)->name;
      replaced_.set(op->result(i), results[i]);
    }
    removed_.splice(removed_.end(), op->parent->ops, op->position);
  }

  void visit(Block& block) {
    available_.enter(block);
    for (auto next = block.ops.begin(); next != block.ops.end();) {
      const Op* previous = next == block.ops.begin() ? nullptr : std::prev(next)->get();
      Op* op = (next++)->get();
      for (Value*& operand : op->operands) operand = current(operand);
      if (rewrite(op)) {
        next = previous ? std::next(previous->position) : block.ops.begin();
      } else if (op->blocks.empty()) {
        merge(op);
      } else {
        descend(op);
      }
    }
    available_.leave();
  }

  // Returns whether the op changed. New ops may then stand before it, or in its place.
  bool rewrite(Op* op) {
    if (op->is(OpKind::For)) return unwrap_loop({op});
    if (op->is(OpKind::If)) return unwrap_branch(op);
    if (op->is(OpKind::Assert)) return drop_if_true(op);
    if (is_access(op) && trim_access(op)) return true;
    Value* folded = fold(op);
    if (folded) replace(op, {folded});
    return folded != nullptr;
  }

  Value* fold(Op* op) {
    if (op->is(OpKind::Arrange)) return fold_arrange(op);
    if (op->is(OpKind::Pick)) return fold_pick(op);
    if (op->is(OpKind::Mask)) return fold_mask(op, facts_);
    if (op->is(OpKind::Gather)) return fold_gather(op, facts_);
    if (!is_elementwise(op->kind)) return nullptr;
    if (Value* folded = fold_algebra(op)) return folded;
    if (Value* folded = fold_integers(op, facts_)) return folded;
    return fold_broadcasts(op);
  }

  void merge(Op* op) {
    available_.note_writes(op);
    hoist(op);
    if (const Op* earlier = available_.find_or_add(op)) replace(op, earlier->result_values());
  }

  void replace_with_block(Op* op, const Block& block) {
    for (Op* inner : block.snapshot()) {
      if (!inner->is(OpKind::Yield)) inner->move_before(op);
    }
    replace(op, block.last()->operands);
  }

  bool drop_if_true(Op* assertion) {
    const bool holds = constant_int(assertion->operand(0)) == 1;
    if (holds) replace(assertion, {});
    return holds;
  }

  bool unwrap_branch(Op* op) {
    const auto test = constant_int(op->operand(0));
    if (test) replace_with_block(op, op->body(*test != 0 ? 0 : 1));
    return test.has_value();
  }

  bool unwrap_loop(ForOp loop) {
    Integers& integers = facts_.integers;
    const Affine length = integers.of(loop.end()) - integers.of(loop.begin());
    const Values initial = loop.initials();
    if (integers.at_most(length, 0) || (loop.is_while() && constant_int(initial[0]) == 0)) {
      replace(loop.op, initial);
      return true;
    }
    if (loop.is_while() || !integers.at_most(length, integers.of(loop.step())) ||
        !integers.below(0, length)) {
      return false;
    }
    replaced_.set(loop.index(), loop.begin());
    for (size_t i = 0; i < initial.size(); ++i) replaced_.set(loop.carried(i), initial[i]);
    replace_with_block(loop.op, loop.op->body());
    return true;
  }

  void descend(Op* op) {
    if (op->is(OpKind::Grid)) pin_single_indices(op);
    // What a later trip writes comes before this trip's loads.
    if (op->is(OpKind::For)) available_.note_writes(op);
    for (const auto& block : op->blocks) visit(*block);
    if (op->is(OpKind::For)) forward_unchanged({op});
    if (op->is(OpKind::If)) forward_common_results(op);
  }

  void pin_single_indices(Op* grid) {
    Builder builder = Builder::at_start(grid->body(), grid->location);
    for (size_t i = 0; i < grid->operands.size(); ++i) {
      if (!facts_.integers.at_most(facts_.integers.of(grid->operand(i)), 1)) continue;
      Value* index = grid->body().argument(i);
      replaced_.set(index, builder.integer(0, index->dtype()));
    }
  }

  void forward_unchanged(ForOp loop) {
    // The test of a `while` is never removed, so each sweep would find it again.
    for (size_t i = loop.is_while() ? 1 : 0; i < loop.carried_count(); ++i) {
      if (loop.yielded(i) != loop.carried(i) && loop.yielded(i) != loop.initial(i)) continue;
      replace_uses(loop.carried(i), loop.initial(i));
      replaced_.set(loop.op->result(i), loop.initial(i));
      again_ = true;
    }
  }

  void forward_common_results(Op* branch) {
    for (size_t i = 0; i < branch->results.size(); ++i) {
      Value* value = branch->body(0).last()->operand(i);
      if (value == branch->body(1).last()->operand(i)) replaced_.set(branch->result(i), value);
    }
  }

  OpList removed_;
  ValueMap replaced_;
  Facts facts_;
  AvailableOps available_;
  bool again_ = false;
};

}  // namespace

void simplify(Function& function) {
  for (bool again = true; again;) {
    again = Sweep().run(*function.body);
    remove_dead_code(*function.body);
    again |= fuse_with_users(*function.body);
  }
}

}  // namespace tile
