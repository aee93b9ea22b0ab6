// What a block is given by default. The passes and the cost model must agree on it.
#pragma once

#include <algorithm>

#include "codegen/machine/target.h"
#include "codegen/support/numbers.h"

namespace tile {

constexpr int64_t kMostWarpgroups = 3;
constexpr int64_t kMostStages = 16;
constexpr int64_t kDefaultGrouping = 16;  // For `l2_grouping`.

// Where no matrix unit decides: for `num_warps` if that is given, else for the largest tile.
inline int64_t choose_threads(int64_t largest, int64_t num_warps, const Target& target) {
  if (num_warps > 0)
    return std::min(next_power_of_two(num_warps) * target.warp_size, target.max_threads);
  // 32 elements each keep enough loads in flight. More warps than 8 wait too long for each other.
  const int64_t wanted = next_power_of_two(ceil_div(largest, largest > 8192 ? 64 : 32));
  const int64_t least = std::clamp<int64_t>(next_power_of_two(largest), target.warp_size, 128);
  return std::clamp(wanted, least, target.max_threads);
}

// What else decides where there is no dot at all.
struct TileWork {
  int64_t largest = 1;  // Elements.
  int64_t loads = 0;
  bool reduces = false;
  bool is_spread = false;  // Over a cluster.
};

inline int64_t choose_threads(const TileWork& work, int64_t num_warps, const Target& target) {
  // Beside several loads, a thread has no registers for 32 elements of each.
  const bool is_crowded = work.reduces && work.loads >= 3 && work.largest == 4096;
  const int64_t threads = choose_threads(work.largest * (is_crowded ? 2 : 1), num_warps, target);
  if (num_warps > 0) return threads;
  // Only a power of two spreads over threads, and those beyond it would hold copies.
  const int64_t distinct = power_of_two_in(work.largest) / 8;
  // A cluster waits for its slowest warp, and starts only when there is room for all.
  const int64_t lean = std::min<int64_t>(next_power_of_two(ceil_div(work.largest, 64)), 256);
  // Beside an odd factor, fewer threads keep their vectors.
  int64_t usual = 128;
  while (power_of_two_in(work.largest) < std::min(work.largest, 8 * usual) &&
         work.largest < 16 * usual && usual > target.warp_size) {
    usual /= 2;
  }
  const int64_t least = std::max(next_power_of_two(work.largest / 128 + 1), usual);
  return std::min(threads, std::max(work.is_spread && work.reduces ? lean : distinct, least));
}

}  // namespace tile
