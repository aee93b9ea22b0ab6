#pragma once

#include "codegen/config/config.h"
#include "codegen/ir/ir.h"
#include "codegen/machine/target.h"

namespace tile {

// Memory with so many elements for each part of each program.
struct PartsBuffer {
  DType dtype;
  int64_t elements;
};

struct SplitKernel {
  Function parts;
  Config parts_config;
  Function rest;
  Config rest_config;
  std::vector<PartsBuffer> workspaces;  // Both kernels take these after the params that they had.
  const Value* slots = nullptr;  // How many parts there are, as the first kernel computes it.
};

// Cuts a function in two at its `accumulating_loop`, which it must have. The first kernel runs that
// in `loop_splits` parts, or in fewer if the grid is large, and the second combines them and does
// all else. For a last wave, the grid must have one dimension, and only its programs past the last
// multiple of the SMs are split.
SplitKernel split_over_workspace(Function function, const Config& config, const Target& target,
                                 bool is_last_wave = false);

}  // namespace tile
