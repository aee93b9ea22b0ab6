// Only a plain load fills a ring. Where the other operand's depth ends first, a mask stands between
// the load and the dot, and becomes its count:
//
//   dot(mask(load(x, count), end), b)    becomes    dot(load(x, min(count, end)), b)
#include "codegen/analysis/effects.h"
#include "codegen/gpu/passes.h"
#include "codegen/gpu/schedule/dots/operand_views.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// Builds the views again without their masks, whose counts the load beneath them takes.
Value* shortened(Builder& builder, const Value* tile) {
  const Op* op = tile->op;
  if (op->is(OpKind::Load))
    return builder.value(op->kind, op->operands, tile->type, op->attributes);
  Value* source = shortened(builder, op->operand(0));
  if (is_transpose(op)) return view_like(builder, op, source);
  const BoxAccess load{beneath_views(source)->op};
  Value*& count = load.count(dim_beneath_views(source, op->attributes.integer("dim")));
  Builder before = Builder::before(load.op);
  const DType dtype = count->dtype() == DType::I64 ? DType::I64 : op->operand(1)->dtype();
  count = before.min(before.cast(count, dtype), before.cast(op->operand(1), dtype));
  return source;
}

}  // namespace

void shorten_operands(Function& function) {
  const Effects effects(*function.body);
  const Uses uses(*function.body);
  for (Op* dot : find_all(*function.body, OpKind::Dot)) {
    for (const size_t side : {0, 1}) {
      bool is_masked = false;
      bool is_alone = true;  // Else the box would be loaded twice.
      const Value* tile = dot->operand(side);
      for (; is_view(tile->op); tile = tile->op->operand(0)) {
        is_masked |= tile->op->is(OpKind::Mask);
        is_alone &=
            uses.only(tile->op->operand(0)) && tile->op->operand(0)->block() == tile->block();
      }
      if (!is_masked || !is_alone || !tile->defined_by(OpKind::Load) ||
          !effects.never_changes(BoxAccess{tile->op}.tensor())) {
        continue;
      }
      Value* old = dot->operand(side);
      Builder builder = Builder::after(old);
      replace_uses(old, shortened(builder, old));
    }
  }
  remove_dead_code(*function.body);
}

}  // namespace tile
