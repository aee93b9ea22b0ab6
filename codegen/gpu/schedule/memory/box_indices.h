#pragma once

#include <optional>

#include "codegen/ir/access.h"
#include "codegen/ir/builder.h"

namespace tile {

// Of the lanes of a strided box, in elements.
constexpr int64_t kLongestStep = 4;

// Another `tensor` op on the same memory, whose sizes and strides start as the first one's.
struct TensorView {
  explicit TensorView(TensorOp tensor) : tensor(tensor), builder(Builder::after(tensor.op)) {
    for (int dim = 0; dim < tensor.rank(); ++dim) {
      sizes.push_back(tensor.size(dim));
      strides.push_back(tensor.stride(dim));
    }
  }

  Value* build() {
    Values operands{tensor.pointer()};
    operands.insert(operands.end(), sizes.begin(), sizes.end());
    operands.insert(operands.end(), strides.begin(), strides.end());
    const Value* old = tensor.op->result();
    Value* view = builder.value(OpKind::Tensor, operands, old->type, tensor.op->attributes);
    view->name = old->name;
    return view;
  }

  TensorOp tensor;
  Builder builder;
  Values sizes;
  Values strides;
};

// A load or a store, but for its counts and its mask.
struct BoxStart {
  Values operands;  // The tensor, any value, and the origins.
  Ints dims;
};

// The box that a gather, a scatter or an atomic reaches, if its indices step evenly.
std::optional<BoxStart> as_box(IndexedAccess access);

}  // namespace tile
