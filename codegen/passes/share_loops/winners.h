// The parts of a loop that keeps what came with its best candidate. The part that holds the winner
// of the whole loop gives it.
#pragma once

#include "codegen/analysis/accumulation.h"

namespace tile {

// What a part must tell beside its best value, as places among the values that the loop carries.
struct Standing {
  size_t score;                   // The candidate that won last, which unlike a maximum is no NaN.
  std::optional<size_t> has_won;  // Whether any did. It matters only where a tie wins.
};

// Has the loop carry those, and adds them to its accumulators.
Standing record_standing(ForOp loop, size_t best, std::vector<Accumulator>& accumulators);

// Whether each part is the winner. `parts` has each carried value, with the parts along a first
// dimension, of which so many are `live`.
Value* find_winners(Builder& builder, const Values& parts, size_t best, const Accumulator& contest,
                    const Standing& standing, Value* live);

}  // namespace tile
