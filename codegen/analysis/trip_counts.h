// How many trips a loop has, and how many programs a grid.
#pragma once

#include "codegen/ir/builder.h"
#include "codegen/machine/target.h"

namespace tile {

// Of a loop with these bounds: 0 or more.
Value* trip_count(Builder& builder, Value* begin, Value* end, Value* step);

inline Value* trip_count(Builder& builder, ForOp loop) {
  return trip_count(builder, loop.begin(), loop.end(), loop.step());
}

// How many programs of this function keep the whole machine busy.
int64_t programs_to_fill(const Function& function, const Target& target);

// Under these block sizes: by constants, by the hint of an axis (which may be -1), and by either.
std::optional<int64_t> known_trips(ForOp loop, const Ints& block_sizes);
std::optional<int64_t> tiles_along(const Function& function, int64_t axis, const Ints& block_sizes);
int64_t likely_trips(const Function& function, ForOp loop, const Ints& block_sizes);
// Likewise of the grid. A dimension of which nothing is known counts as 1.
int64_t likely_programs(const Function& function, const Ints& block_sizes);

}  // namespace tile
