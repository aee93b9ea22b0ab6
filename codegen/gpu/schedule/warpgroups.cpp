#include "codegen/gpu/schedule/warpgroups.h"

#include <algorithm>
#include <unordered_map>

#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/schedule/resources.h"

namespace tile {

int64_t choose_warpgroups(std::span<const DotResult> results, int64_t num_warps) {
  std::unordered_map<const Block*, int64_t> elements;
  int64_t needed = 1;
  for (const DotResult& result : results) {
    int64_t& together = elements[result.dot->parent];
    together += result.rows * result.columns * result.copies;
    needed = std::max(needed, ceil_div(together, kMostUnrolled * kWarpgroupThreads));
  }
  const int64_t wanted = num_warps > 0 ? num_warps / 4 : kMostWarpgroups;
  int64_t warpgroups = std::min(std::max(wanted, needed), kMostWarpgroups);
  const auto sharers = [&](const DotResult& result) {
    return WarpgroupSplit(result.rows, warpgroups).along_columns;
  };
  const auto splits = [&](const DotResult& result) {
    return result.columns % (sharers(result) * kPieceSide) == 0 &&
           (warpgroups < kMostWarpgroups ||
            result.columns / sharers(result) <= kMostColumnsOfThreeWarpgroups);
  };
  const auto by_rows = [&](const DotResult& result) { return sharers(result) == 1; };
  const auto suits = [&] {
    return std::ranges::all_of(results, splits) &&
           (warpgroups <= std::min<int64_t>(std::max(needed, num_warps / 4), 2) ||
            std::ranges::any_of(results, by_rows));
  };
  while (warpgroups > 1 && !suits()) --warpgroups;
  return warpgroups;
}

}  // namespace tile
