#include "codegen/gradient/nest/indexed.h"

#include "codegen/ir/access.h"
#include "codegen/ir/formula.h"

namespace tile::gradient {

Op* indexed(Op* write) {
  if (!write->is(OpKind::Store)) return write;
  const BoxAccess box{write};
  const Shape& shape = box.value()->type.shape;
  Builder b = Builder::before(write);
  const auto along = [&](int64_t dim, OpKind kind, Value* scalar) {
    Value* lanes = shape[dim].is_axis()
                       ? b.value(OpKind::Iota, {}, Type::tile(scalar->dtype(), {shape[dim]}))
                       : b.integer(0, scalar->dtype());
    Value* vector = b.apply(kind, {lanes, scalar});
    Ints dims(shape.size(), -1);
    dims[dim] = 0;
    return shape[dim].is_axis() ? b.arrange(vector, dims, shape) : vector;
  };
  Value* live = box.mask() ? box.mask() : b.boolean(true);
  for (int64_t dim = 0; dim < box.rank(); ++dim) {
    Value* test = along(dim, OpKind::Lt, box.count(dim));
    live = constant_int(live) == 1 ? test : b.both(live, test);
  }
  Values operands{write->operand(0), box.value(), live};
  for (int64_t tensor_dim = 0; tensor_dim < box.tensor().rank(); ++tensor_dim) {
    const int64_t dim = box.dim_along(tensor_dim);
    operands.push_back(dim < box.rank() ? along(dim, OpKind::Add, box.origin(tensor_dim))
                                        : box.origin(tensor_dim));
  }
  Op* scatter = b.create(OpKind::Scatter, operands);
  write->erase();
  return scatter;
}

Value* make_atomic(Op* scatter, const std::string& combine) {
  scatter->kind = OpKind::Atomic;
  scatter->attributes = {{"combine", combine}, {"order", "relaxed"}};
  return scatter->add_result(scatter->operand(1)->type);
}

}  // namespace tile::gradient
