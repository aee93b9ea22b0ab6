// The passes that take a `least` apart.
#pragma once

#include "codegen/ir/lane_moves.h"
#include "codegen/ir/rewrite.h"

namespace tile {

// Joins the two halves of each rank into one i64, where they fit.
void pack_ranks(Function& function);

// It gives each thread of a GPU a few thousand instructions.
constexpr int64_t kMostUnrolledNetwork = 1 << 16;

// Replaces each `least` by a network of picks. It is unrolled if its steps, times its elements, are
// at most `most_unrolled`.
void expand_least(Function& function, int64_t most_unrolled);

// The `least` whose results a loop carries from number `i` on, if that is all that it does with
// them.
Op* carried_least(ForOp loop, size_t i, const Uses& uses);

// The least of all parts, which lie along the last dimension of these tiles.
Values least_of_parts(Builder& b, const Values& parts, int64_t dim);

}  // namespace tile
