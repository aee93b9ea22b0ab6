// Counts the arithmetic and the memory traffic of one launch, by running its scalar code.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "codegen/ir/ir.h"
#include "codegen/ir/scalar.h"

namespace tile {

struct CostArgument {
  Scalar value;   // Any address will do for a pointer, if those to the same memory are equal.
  Ints contents;  // The integers from a pointer on, if they are known.
};

struct Cost {
  struct Assumption {
    Location location;
    std::string text;
  };

  // Float arithmetic outside dots: one for each live lane of an op, two for a fused multiply-add.
  // Casts, comparisons and selects are free.
  double vector_flops = 0;
  // By the dtype of the operands, with "tf32" and "tf32x3" for those kinds of f32.
  std::map<std::string, double> dot_flops;
  // Each element once, however many programs touch it: what a perfect cache would leave.
  double bytes_read = 0;
  double bytes_written = 0;
  // Every load and store.
  double bytes_accessed = 0;
  std::vector<Assumption> assumptions;
};

// Takes tile IR after `bind_config`, and one argument for each param.
Cost count_cost(Function function, std::span<const CostArgument> arguments);

}  // namespace tile
