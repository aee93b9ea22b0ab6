// What is picked for Triton where a completed config is silent. Its cost model must agree.
#pragma once

#include <bit>

#include "codegen/config/config.h"
#include "codegen/machine/target.h"

namespace tile {

constexpr int64_t kUsualGrouping = 8;

constexpr int64_t value_of(Indexing indexing) { return static_cast<int64_t>(indexing); }

inline int64_t power_of_two_below(int64_t n) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(n));
}

// Of a dot whose operands have this many bytes, as Triton demands it.
constexpr int64_t least_depth(int64_t bytes) { return bytes == 1 ? 32 : 16; }

// `sums` are the elements in the results of the dots.
int64_t usual_warps(int64_t largest_tile, int64_t sums, const Target& target);
int64_t usual_stages(const std::vector<Op*>& dots, const Target& target);
int64_t usual_indexing(const std::vector<Op*>& dots, const Target& target);

// For a specialised function: fills the rest, and lowers what would not fit.
Config settle_choices(const Function& function, Config config, const Target& target);

// Limits a thread to {most_registers}, where the tiles of chained dots are so small that a second
// program then fits on the SM. Left alone, ptxas takes a few too many.
void leave_room_for_two(Function& function, const Config& config, const Target& target);

}  // namespace tile
