// What decides how a backward kernel adds up its sums.
#pragma once

#include "codegen/gradient/nest/kernel.h"
#include "codegen/machine/target.h"

namespace tile::gradient {

struct Policy {
  Target target;
  bool is_deterministic = false;
  // About what a uniform integer of the kernel will be. It guides choices, never results.
  std::function<int64_t(const Kernel&, const Value*)> estimate;
  // Whether two such integers are equal. It guards that.
  std::function<bool(const Kernel&, const Value*, const Value*)> are_same;
  // Whether two elements of the Gradient tensor that an op accesses may be one.
  std::function<bool(const Kernel&, const Op*)> overlaps;

  int64_t elements(const Kernel& kernel, const Value* tensor) const {
    int64_t product = 1;
    for (int dim = 0; dim < TensorOp(tensor).rank(); ++dim)
      product *= estimate(kernel, TensorOp(tensor).size(dim));
    return product;
  }
};

}  // namespace tile::gradient
