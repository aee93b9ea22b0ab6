#include "codegen/gpu/schedule/groups.h"

#include <algorithm>
#include <unordered_map>

#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/layout/warp_dots.h"
#include "codegen/gpu/schedule/resources.h"

namespace tile {

int64_t choose_groups(std::span<const DotResult> results, int64_t num_warps) {
  std::unordered_map<const Block*, int64_t> elements;
  int64_t needed = 1;
  for (const DotResult& result : results) {
    int64_t& together = elements[result.dot->parent];
    together += result.rows * result.columns * result.copies;
    needed = std::max(needed, ceil_div(together, kMostUnrolled * kGroupThreads));
  }
  const int64_t wanted = num_warps > 0 ? num_warps / 4 : kMostGroups;
  int64_t groups = std::min(std::max(wanted, needed), kMostGroups);
  const auto sharers = [&](const DotResult& result) {
    return GroupSplit(result.rows, groups).along_columns;
  };
  const auto splits = [&](const DotResult& result) {
    return result.columns % (sharers(result) * kPieceSide) == 0 &&
           (groups < kMostGroups || result.columns / sharers(result) <= kMostColumnsOfThreeGroups);
  };
  const auto by_rows = [&](const DotResult& result) { return sharers(result) == 1; };
  const auto suits = [&] {
    return std::ranges::all_of(results, splits) &&
           (groups <= std::min<int64_t>(needed, 2) || std::ranges::any_of(results, by_rows));
  };
  while (groups > 1 && !suits()) --groups;
  return groups;
}

}  // namespace tile
