// Names the operands of the ops that touch a tensor.
#pragma once

#include "codegen/ir/ir.h"

namespace tile {

struct TensorOp {
  Op* op;

  explicit TensorOp(const Value* tensor) : op(tensor->op) {}
  int rank() const { return static_cast<int>(op->operands.size() - 1) / 2; }
  DType dtype() const { return op->result()->dtype(); }
  Value* pointer() const { return op->operand(0); }
  Value* size(int64_t dim) const { return op->operand(1 + dim); }
  Value* stride(int64_t dim) const { return op->operand(1 + rank() + dim); }
  bool is_contiguous(int64_t dim) const { return dim >= 0 && constant_int(stride(dim)) == 1; }
  int64_t alignment() const {
    return pointer()->op->attributes.integer("align", bytes_of(dtype()));
  }
  int64_t alias() const { return pointer()->op->attributes.integer("alias", 0); }
  DType offset_dtype() const { return op->attributes.flag("wide") ? DType::I64 : DType::I32; }
};

// A load, store, fill or TMA store.
struct BoxAccess {
  Op* op;

  TensorOp tensor() const { return TensorOp(op->operand(0)); }
  // What is loaded or stored.
  Value* value() const { return op->results.empty() ? op->operand(1) : op->result(); }
  const Ints& dims() const { return op->attributes.ints("dims"); }
  int rank() const { return static_cast<int>(dims().size()); }
  // The dimension of the tile that runs along this one of the tensor; `rank` if none does.
  int64_t dim_along(int64_t tensor_dim) const {
    return std::ranges::find(dims(), tensor_dim) - dims().begin();
  }
  size_t first_origin() const { return op->results.empty() ? 2 : 1; }
  size_t first_count() const { return first_origin() + tensor().rank(); }
  Value*& origin(int64_t tensor_dim) const { return op->operands.at(first_origin() + tensor_dim); }
  Value*& count(int64_t tile_dim) const { return op->operands.at(first_count() + tile_dim); }
  // Null unless the row {rotates}.
  Value* head() const {
    return op->attributes.has("rotates") ? op->operand(first_count() + rank()) : nullptr;
  }
  size_t mask_position() const { return first_count() + rank() + (head() ? 1 : 0); }
  // Null if there is none. A scalar, or of the box's shape.
  Value* mask() const {
    return op->operands.size() > mask_position() ? op->operands.back() : nullptr;
  }
  bool is_masked_by_lane() const { return mask() && mask()->type.is_tile(); }
};

// A gather, scatter or atomic.
struct IndexedAccess {
  Op* op;

  TensorOp tensor() const { return TensorOp(op->operand(0)); }
  // What is gathered or written.
  Value* value() const { return op->is(OpKind::Gather) ? op->result() : op->operand(1); }
  size_t mask_position() const { return op->is(OpKind::Gather) ? 1 : 2; }
  Value*& mask() const { return op->operands.at(mask_position()); }
  // Null unless this is a compare-and-swap.
  Value* expected() const {
    return op->operands.size() > mask_position() + 1 + tensor().rank() ? op->operands.back()
                                                                       : nullptr;
  }
  Value*& index(int64_t tensor_dim) const {
    return op->operands.at(mask_position() + 1 + tensor_dim);
  }
};

inline bool is_box_access(const Op* op) {
  return op->is(OpKind::Load, OpKind::Store, OpKind::TmaStore, OpKind::Fill);
}

inline bool is_indexed_access(const Op* op) {
  return op->is(OpKind::Gather, OpKind::Scatter, OpKind::Atomic);
}

inline bool is_access(const Op* op) { return is_box_access(op) || is_indexed_access(op); }

}  // namespace tile
