// Kernels that go over every element of a tensor.
#pragma once

#include "codegen/gradient/sums/policy.h"

namespace tile::gradient {

// The grid of a kernel that has no loops yet: an axis for each of these sizes, but for those of 1.
class Tiling {
 public:
  Tiling(Kernel& kernel, const Values& sizes, const Ints& hints);

  // Inside the grid.
  Builder builder() const { return inside(innermost_); }
  const Shape& shape() const { return shape_; }

  // A box of a tensor whose last dimensions have those sizes, or 1 to be broadcast. Any others are
  // given by `leading`.
  struct Leading {
    Value* origin;
    Value* count;
    Dim dim;
  };
  Value* load(Builder& b, Value* tensor, const std::optional<Leading>& leading = {}) const;
  // Where the tensor is broadcast, this is for a sum.
  Op* store(Builder& b, Value* tensor, Value* value) const;

 private:
  std::pair<Values, Ints> address(Builder& b, const Value* tensor, int64_t first) const;

  Ops loops_;  // Null for a size of 1.
  Op* innermost_ = nullptr;
  Shape shape_;
};

// Copies of a gradient, along the first dimension of a Scratch tensor.
struct Total {
  Value* copies;
  Value* gradient;
};
// Kernels with one sum for each.
std::vector<Kernel> add_up_copies(const Kernel& kernel, const std::vector<Total>& totals,
                                  const Policy& policy);

}  // namespace tile::gradient
