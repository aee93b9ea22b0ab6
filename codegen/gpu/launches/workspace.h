// The workspace of one packed operand: how the kernel reads it, and the kernel that fills it.
#pragma once

#include "codegen/gpu/launches/packable.h"
#include "codegen/ir/builder.h"

namespace tile {

class Workspace {
 public:
  // Gives the function a further param, and a tensor of it.
  Workspace(Function& reader, Packable operand);

  DType dtype() const { return operand_.dtype; }
  // With the padding of every row.
  Value* elements() const { return elements_; }
  // Every box of a tensor that is copied shares one.
  bool holds(const Packable& other) const;
  // What takes the place of such an operand's tile.
  Value* load(const Packable& operand) const;
  // It takes the same params as the reader, whose old ops must still be there.
  Function filling_kernel() const;

 private:
  class Filler;

  // Where a tile lies, but for any dimension of parts.
  struct Box {
    Values operands;  // Its origins and its counts.
    Ints dims;
  };

  Box box_of(const Packable& operand) const;
  // A load of one part, or with a `value` a store.
  Op* access(Builder& builder, Value* tensor, const Box& box, int64_t part, Value* value,
             const std::vector<Type>& results) const;
  int64_t row_length() const;

  Function& reader_;
  Packable operand_;
  Values sizes_;  // But for any dimension of parts.
  Value* tensor_ = nullptr;
  Value* elements_ = nullptr;
};

}  // namespace tile
