#pragma once

#include "codegen/config/config.h"
#include "codegen/ir/ir.h"

namespace tile {

// Memory with so many elements for each part of each program.
struct Workspace {
  DType dtype;
  int64_t elements;
};

struct SplitKernel {
  Function parts;
  Config parts_config;
  Function rest;
  Config rest_config;
  std::vector<Workspace> workspaces;  // Both kernels take these after the params that they had.
  const Value* slots = nullptr;       // How many parts there are, as the first kernel computes it.
};

// Cuts a function in two at its `accumulating_loop`, which it must have. The first kernel runs that
// in `loop_splits` parts, and the second combines them and does all else. With a `wave`, the grid
// must have one dimension, and only its programs past the last multiple of that are split.
SplitKernel split_over_workspace(Function function, const Config& config, int64_t wave = 0);

}  // namespace tile
