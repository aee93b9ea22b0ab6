#include "codegen/cpu/lower/frame.h"

#include "codegen/analysis/integers.h"

namespace tile::cpu {

Value* View::offset_of(Builder& b, const Values& coordinates) const {
  Value* total = index(b, 0);
  for (size_t dim = 0; dim < strides.size(); ++dim) {
    total = b.add(total, b.mul(coordinates[dim], strides[dim]));
  }
  return total;
}

int View::fastest_dim() const {
  const auto merit = [&](int dim) {
    return shape[dim].size == 1 ? 0 : constant_int(strides[dim]) == 1 ? 2 : 1;
  };
  int best = static_cast<int>(shape.size()) - 1;
  for (int dim = best - 1; dim >= 0; --dim) {
    if (merit(dim) > merit(best)) best = dim;
  }
  return best;
}

Value* Frame::scalar(Builder& b, const Value* value) const {
  if (const auto found = scalars_.find(value); found != scalars_.end()) return found->second;
  const Op* op = value->op;
  if (op->is(OpKind::Constant)) return b.constant(value_of(op), Type::scalar(value->dtype()));
  TILE_CHECK(is_elementwise(op->kind), "the result of ", name_of(op->kind), " is used too early");
  return apply_like(b, op, mapped(op->operands, [&](const Value* x) { return scalar(b, x); }));
}

Value* Frame::count(Builder& b, const Value* value, int64_t size) const {
  if (!value) return index(b, size);
  return b.apply(OpKind::Min, b.apply(OpKind::Max, index_of(b, value), 0), size);
}

Values Frame::needed(Builder& b, const Value* tile) const {
  Values counts = extents.of(tile);
  for (int dim = 0; dim < tile->type.rank(); ++dim) {
    counts[dim] = count(b, counts[dim], tile->type.size(dim));
  }
  return counts;
}

View Frame::box(Builder& b, BoxAccess access) const {
  const TensorOp tensor = access.tensor();
  Value* first = index(b, 0);
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    Value* origin = index_of(b, access.origin(dim));
    first = b.add(first, b.mul(origin, index_of(b, tensor.stride(dim))));
  }
  View view{.pointer = offset(b, scalar(b, tensor.pointer()), first),
            .shape = access.value()->type.shape};
  for (int dim = 0; dim < access.rank(); ++dim) {
    const int64_t along = access.dims()[dim];
    view.strides.push_back(along < 0 ? index(b, 0) : index_of(b, tensor.stride(along)));
    view.counts.push_back(count(b, access.count(dim), access.value()->type.size(dim)));
  }
  if (access.mask() && access.mask()->type.is_scalar()) view.is_enabled = scalar(b, access.mask());
  view.advance = advance_of(b, access);
  return view;
}

Value* Frame::advance_of(Builder& b, BoxAccess access) const {
  const ForOp loop{access.op->parent->parent};
  const bool is_in_for = loop.op && loop.op->is(OpKind::For);
  const Value* counter = is_in_for ? loop.index() : fastest_index;
  for (int dim = 0; dim < access.tensor().rank(); ++dim) {
    const int64_t rate = Affine::of(access.origin(dim)).coefficient(counter);
    if (rate == 0) continue;
    Value* for_one = b.mul(index_of(b, access.tensor().stride(dim)), rate);
    return is_in_for ? b.mul(for_one, index_of(b, loop.step())) : for_one;
  }
  return nullptr;
}

View Frame::allocate(Builder& b, const Type& type) const {
  View view{.shape = type.shape, .strides = Values(type.rank()), .counts = Values(type.rank())};
  int64_t elements = 1;
  for (int dim = type.rank() - 1; dim >= 0; --dim) {
    const int64_t size = type.size(dim);
    const int64_t room = dim == type.rank() - 1 ? round_up(size, width_for(size)) : size;
    view.strides[dim] = index(b, elements);
    view.counts[dim] = index(b, room);
    elements *= room;
  }
  view.pointer = array(b, type.dtype, elements);
  return view;
}

Value* apply_like(Builder& b, const Op* op, const Values& operands) {
  const DType dtype = op->result()->dtype();
  if (op->is(OpKind::Cast)) return b.cast(operands[0], dtype);
  if (op->is(OpKind::Bitcast)) return bitcast(b, operands[0], dtype);
  return b.apply(op->kind, operands);
}

}  // namespace tile::cpu
