#pragma once

#include "codegen/gpu/layout/layouts.h"
#include "codegen/machine/target.h"
#include "codegen/passes/passes.h"

namespace tile {

// The LaneRule of a GPU: whole pieces of its matrix unit, or a size that spreads over threads.
inline int64_t gpu_lanes_for(const AxisUse& use, const Target& target) {
  const int64_t size = use.block_size;
  const auto has_unit = [&](int64_t bytes) {
    return bytes > 0 && bytes <= 4 && target.multiplies(DType::F16);
  };
  if (has_unit(use.dot_rows_bytes) && target.has_wgmma) return round_up(size, kWgmmaRows);
  if (has_unit(use.dot_inner_bytes)) return round_up(size, use.dot_inner_bytes == 1 ? 32 : 16);
  if (has_unit(use.dot_rows_bytes) || has_unit(use.dot_columns_bytes)) return round_up(size, 16);
  // Only a power of two spreads over threads; the odd factor, here at most 7, is each thread's.
  return size < 32 ? next_power_of_two(size) : round_up(size, next_power_of_two(size) / 8);
}

}  // namespace tile
