// Only a plain load gets a ring. One whose lanes are all masked with zeros anyway, as the operand
// of a dot is where it is longer than the other, can stop at the mask's count instead.
#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/access.h"
#include "codegen/ir/formula.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// Moves the scalar arithmetic behind a value above the op, as far as it can. Returns whether the
// value is then known there.
bool make_known(Value* value, Op* at) {
  Op* op = value->op;
  const auto is_op = [&](const auto& each) { return each.get() == op; };
  if (value->block() != at->parent || std::none_of(at->position, at->parent->ops.end(), is_op))
    return true;
  const auto is_known = [&](Value* operand) { return make_known(operand, at); };
  if (!(is_elementwise(op->kind) || is_constant(value)) || !value->type.is_scalar() ||
      !std::ranges::all_of(op->operands, is_known)) {
    return false;
  }
  op->move_before(at);
  return true;
}

}  // namespace

void shorten_loads(Function& function) {
  if (!has_dots(*function.body)) return;
  const Uses uses(*function.body);
  for (Op* mask : find_all(*function.body, OpKind::Mask)) {
    Op* load = mask->operand(0)->defined_by(OpKind::Load);
    if (!load || load->parent != mask->parent || uses.only(load->result()) != mask ||
        fill_of(mask) != Scalar{} || !make_known(mask->operand(1), load)) {
      continue;
    }
    Builder builder = Builder::before(load);
    Value*& count = BoxAccess{load}.count(mask->attributes.integer("dim"));
    count = min(Expr(&builder, count), Expr(&builder, mask->operand(1))).value;
    replace_op(mask, {load->result()});
  }
}

}  // namespace tile
