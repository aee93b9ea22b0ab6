#pragma once

#include "codegen/gpu/layout/layouts.h"
#include "codegen/machine/target.h"
#include "codegen/passes/passes.h"

namespace tile {

// Whether rows are worth padding for warpgroups. Single warps take a batch, a tile so small that
// only many blocks on an SM could hide its waits, and one so wide that 64 rows would not fit.
inline bool suits_warpgroups(const AxisUse& rows) {
  constexpr int64_t kSmallSide = kWgmmaRows / 2;
  const bool is_usual = rows.dot_breadth > kSmallSide && rows.dot_breadth <= 3 * kMostWgmmaColumns;
  return !rows.in_batch && (rows.block_size > kSmallSide || is_usual);
}

// The LaneRule of a GPU: whole pieces of its matrix unit, or a size that spreads over threads.
inline int64_t gpu_lanes_for(const AxisUse& use, const Target& target) {
  const int64_t size = use.block_size;
  const auto has_unit = [&](int64_t bytes) {
    if (bytes == 4 && !use.is_worth_padding) return target.multiplies(DType::F32);
    return bytes > 0 && bytes <= 4 && target.multiplies(DType::F16);
  };
  if (has_unit(use.dot_rows_bytes) && target.has_wgmma && suits_warpgroups(use))
    return round_up(size, kWgmmaRows);
  // Warpgroups share the columns of a wide result, and each share begins at a panel.
  if (has_unit(use.dot_columns_bytes) && target.has_wgmma && size > kMostWgmmaColumns)
    return round_up(size, 64);
  // TMA copies a row of 48 lanes as three narrow panels, and one of 64 at once. Where lanes must be
  // added anyway, that is worth more than so narrow a dot's work on them.
  if (has_unit(std::max(use.dot_columns_bytes, use.dot_inner_bytes)) && target.has_tma &&
      size > 32 && size < 48)
    return 64;
  if (has_unit(use.dot_inner_bytes)) return round_up(size, use.dot_inner_bytes == 1 ? 32 : 16);
  if (has_unit(use.dot_rows_bytes) || has_unit(use.dot_columns_bytes)) return round_up(size, 16);
  // Only a power of two spreads over threads; the odd factor, here at most 7, is each thread's.
  // Five or seven vectors of 8 would leave one thread to a row, and each would write half a sector.
  if (use.is_row && size < 64 && size % 16 == 8) return next_power_of_two(size);
  return size < 32 ? next_power_of_two(size) : round_up(size, next_power_of_two(size) / 8);
}

}  // namespace tile
