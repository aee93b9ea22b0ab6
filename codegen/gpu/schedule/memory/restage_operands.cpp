// An operand is staged where it is made, and stays in shared memory until its last dot. Where that
// takes too much room, each dot stages its own, once the dots before it have ended:
//
//   a = stage(x); b = stage(y); dot(a, b); c = stage(z); dot(a, c)
//   dot(stage(x), stage(y)); dot(stage(x) {alone}, stage(z))
//
// A tile that was only loaded is loaded again, rather than held in registers.
#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/gpu/layout/shared_tile.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

Value* made_again(Builder& builder, Value* value, const Effects& effects) {
  Op* op = value->op;
  if (!op || op->parent != &builder.block()) return value;
  const bool is_loaded = op->is(OpKind::Load) && effects.never_changes(TensorOp(op->operand(0)));
  if (!is_loaded && !reads_ring(op) && !op->is(OpKind::Stage) && !is_transpose(op)) return value;
  ValueMap map;
  map.set(op->operand(0), made_again(builder, op->operand(0), effects));
  return clone(builder, op, map)->result();
}

}  // namespace

void restage_operands(Function& function) {
  const Effects effects(*function.body);
  for (Op* dot : find_all(*function.body, is_dot)) {
    Builder builder = Builder::before(dot);
    for (const size_t i : {0, 1}) {
      const Op* source = source_of_shared(dot->operand(i));
      if (!source || !source->is(OpKind::Stage) || source->parent != dot->parent) continue;
      dot->operands[i] = made_again(builder, dot->operand(i), effects);
      source_of_shared(dot->operand(i))->attributes.set("alone", 1);
    }
  }
  remove_dead_code(*function.body);
}

}  // namespace tile
