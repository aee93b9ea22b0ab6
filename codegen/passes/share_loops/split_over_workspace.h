#pragma once

#include "codegen/config/config.h"
#include "codegen/ir/ir.h"

namespace tile {

// Memory with so many elements for each program of the first kernel's grid.
struct Workspace {
  DType dtype;
  int64_t elements;
};

struct SplitKernel {
  Function parts;  // Its grid has a further, last dimension.
  Config parts_config;
  Function rest;
  Config rest_config;
  std::vector<Workspace> workspaces;  // Both kernels take these after the params that they had.
};

// Cuts a function in two at its `accumulating_loop`, which it must have. The first kernel runs that
// in `loop_splits` parts, and the second combines them and does all else.
SplitKernel split_over_workspace(Function function, const Config& config);

}  // namespace tile
