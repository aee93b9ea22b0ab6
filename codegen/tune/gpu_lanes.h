#pragma once

#include "codegen/passes/passes.h"
#include "codegen/schedule/layouts.h"
#include "codegen/targets/target.h"

namespace tile {

inline int64_t gpu_lanes_for(const AxisUse& use, const Target& target) {
  const int64_t size = use.block_size;
  if (target.has_group_mma) {
    if (use.dot_rows_bytes == 2) return round_up(size, kGroupRows);
    if (use.dot_columns_bytes == 2 || use.dot_inner_bytes == 2) return round_up(size, 16);
  }
  // Only a power of two spreads over threads; the odd factor, here at most 7, is each thread's.
  return size < 32 ? next_power_of_two(size) : round_up(size, next_power_of_two(size) / 8);
}

}  // namespace tile
