// A gather reads each address once. With tiles of 64 columns, `scale[rows, columns // 128]` goes
//
//   from  gather(live_rows & live_columns, rows, column)         where `column` is one scalar
//   to    select(..., gather(live_rows & any_column, rows, column), 0)
//   to    select(..., arrange(gather of one dimension), 0)       by fold_broadcasts
#include <algorithm>

#include "codegen/ir/access.h"
#include "codegen/passes/simplify/folds.h"

namespace tile {
namespace {

// For a mask that holds in the first lanes along `dim`, and in no later ones: whether it holds in
// any. That is a scalar, or has the mask's shape. Null for any other mask.
Value* in_first_lane(Builder& builder, Value* mask, int64_t dim, LaneValues& lanes) {
  if (!varies_along(mask, dim)) return mask;
  const Op* op = mask->op;
  if (!op) return nullptr;
  if (op->is(OpKind::Arrange)) {
    Value* first = in_first_lane(builder, op->operand(0), op->attributes.ints("dims")[dim], lanes);
    if (!first || first->type.is_scalar()) return first;
    return builder.value(OpKind::Arrange, {first}, mask->type, op->attributes);
  }
  if (op->is(OpKind::And)) {
    Value* a = in_first_lane(builder, op->operand(0), dim, lanes);
    Value* b = a ? in_first_lane(builder, op->operand(1), dim, lanes) : nullptr;
    return b ? builder.both(a, b) : nullptr;
  }
  const auto margin = lanes.margin(*op);
  if (!margin || margin->only_dim(-1) != dim) return nullptr;
  const auto first_of = [&](Value* side) {
    return lanes.of(side).value_or(LaneAffine{}).base.build(builder, side->dtype());
  };
  return builder.apply(op->kind, mapped(op->operands, first_of));
}

Value* mask_after_gather(IndexedAccess gather, LaneValues& lanes) {
  const Type& type = gather.value()->type;
  Builder builder = Builder::before(gather.op);
  for (int dim = 0; dim < type.rank(); ++dim) {
    const auto varies = [&](const Value* value) { return varies_along(value, dim); };
    if (!varies(gather.mask()) || std::ranges::count_if(gather.op->operands, varies) > 1) continue;
    Values operands = gather.op->operands;
    Value*& mask = operands[gather.mask_position()];
    mask = in_first_lane(builder, mask, dim, lanes);
    if (!mask) continue;
    return builder.select(gather.mask(),
                          builder.value(OpKind::Gather, operands, type, gather.op->attributes),
                          builder.constant({}, Type::scalar(type.dtype)));
  }
  return nullptr;
}

}  // namespace

Value* fold_gather(Op* op, Facts& facts) {
  if (!op->result()->type.layout.empty()) return nullptr;
  if (Value* smaller = fold_broadcasts(op)) return smaller;
  return mask_after_gather({op}, facts.lanes);
}

}  // namespace tile
