
#include "codegen/ir/rewrite.h"
#include "codegen/legalize/pallas/passes.h"

namespace tile::pallas {
namespace {

// A comparison is done again after the move, which is cheaper than to store its result as numbers.
Value* arranged(Builder& builder, Value* value, const Ints& dims, const Shape& shape) {
  if (value->type.is_scalar()) return value;
  if (value->dtype() != DType::Bool) return builder.arrange(value, dims, shape);
  const Op* op = value->op;
  if (op && has_trait(op->kind, kCompares)) {
    return builder.apply(op->kind, {arranged(builder, op->operand(0), dims, shape),
                                    arranged(builder, op->operand(1), dims, shape)});
  }
  return builder.apply(OpKind::Ne, builder.arrange(builder.cast(value, DType::I32), dims, shape),
                       0);
}

void widen_select(Op* op) {
  const DType dtype = op->result()->dtype();
  const bool is_packed_well = bytes_of(dtype) == 2 && op->result()->type.rank() > 1;
  if (bytes_of(dtype) == 4 || dtype == DType::F16 || is_packed_well) return;
  Builder builder = Builder::before(op);
  const DType wide = is_float(dtype) ? DType::F32 : DType::I32;
  Value* chosen = builder.select(op->operand(0), builder.cast(op->operand(1), wide),
                                 builder.cast(op->operand(2), wide));
  replace_op(op, {builder.cast(chosen, dtype)});
}

}  // namespace

void widen_shuffles(Function& function) {
  for (Op* op : find_all(*function.body, OpKind::Arrange)) {
    Value* tile = op->operand(0);
    if (tile->dtype() != DType::Bool || tile->type.is_scalar()) continue;
    Builder builder = Builder::before(op);
    replace_op(op,
               {arranged(builder, tile, op->attributes.ints("dims"), op->result()->type.shape)});
  }
  for (Op* op : find_all(*function.body, OpKind::Select)) {
    if (op->result()->dtype() != DType::F64) widen_select(op);
  }
  remove_dead_code(*function.body);
}

}  // namespace tile::pallas
