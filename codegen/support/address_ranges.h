#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace tile {

struct AddressRange {
  int64_t begin = 0;
  int64_t end = 0;
  int owner = 0;
  bool is_written = false;
};

// Calls `visit` with the owners of each two ranges that overlap, if either is written. It sorts the
// ranges, and so takes n log n steps where few overlap.
template <class Visit>
void for_each_overlap(std::vector<AddressRange>& ranges, const Visit& visit) {
  std::erase_if(ranges, [](const AddressRange& range) { return range.end <= range.begin; });
  std::ranges::sort(ranges, {}, &AddressRange::begin);
  for (auto a = ranges.begin(); a != ranges.end(); ++a) {
    for (auto b = a + 1; b != ranges.end() && b->begin < a->end; ++b) {
      if (a->is_written || b->is_written) visit(a->owner, b->owner);
    }
  }
}

}  // namespace tile
