#include "codegen/legalize/masks.h"

#include "codegen/analysis/integers.h"

namespace tile {
namespace {

Value* lanes_below(Builder& builder, const Shape& shape, int64_t dim, Value* count) {
  if (provably_at_most(shape[dim].size, Affine::of(count))) return builder.boolean(true);
  return builder.less(lane_indices(builder, shape, dim, count->dtype()), count);
}

void expand_box(BoxAccess box) {
  Op* op = box.op;
  Builder builder = Builder::before(op);
  Values operands = op->operands;
  operands.resize(box.first_origin());
  operands.push_back(live_lanes(builder, box));
  for (int64_t dim = 0; dim < box.tensor().rank(); ++dim) {
    Value* index = box.origin(dim);
    const int64_t along = box.dim_along(dim);
    if (along < box.rank()) {
      index =
          builder.add(index, lane_indices(builder, box.value()->type.shape, along, index->dtype()));
    }
    operands.push_back(index);
  }
  op->kind = op->is(OpKind::Load) ? OpKind::Gather : OpKind::Scatter;
  op->operands = operands;
  op->attributes.erase("dims");
}

}  // namespace

Value* live_lanes(Builder& builder, BoxAccess box) {
  Value* live = builder.boolean(true);
  for (int64_t dim = 0; dim < box.rank(); ++dim) {
    live = builder.both(live, lanes_below(builder, box.value()->type.shape, dim, box.count(dim)));
  }
  return box.mask() ? builder.both(live, box.mask()) : live;
}

void expand_masks(Function& function) {
  for (Op* op : find_all(*function.body, OpKind::Mask)) {
    Builder builder = Builder::before(op);
    const Type& type = op->result()->type;
    Value* live = lanes_below(builder, type.shape, op->attributes.integer("dim"), op->operand(1));
    const Scalar fill = fill_of(op);
    op->kind = OpKind::Select;
    op->operands = {live, op->operand(0), builder.constant(fill, Type::scalar(type.dtype))};
    op->attributes = {};
  }
}

void expand_boxes(Function& function, const std::function<bool(BoxAccess)>& keep) {
  for (const OpKind kind : {OpKind::Load, OpKind::Store}) {
    for (Op* op : find_all(*function.body, kind)) {
      if (!keep({op})) expand_box({op});
    }
  }
}

}  // namespace tile
