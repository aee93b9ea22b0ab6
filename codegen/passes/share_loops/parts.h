// What the passes that share a loop's trips among programs have in common.
#pragma once

#include "codegen/analysis/trip_counts.h"
#include "codegen/ir/rewrite.h"

namespace tile {

// A copy, outside `around`, of a scalar that `is_invariant_in` it.
Value* hoisted(Builder& builder, Value* scalar, const Op* around);

// Leaves the loop only the trip of this number, which it must have.
void keep_trip(ForOp loop, Value* number);

// Leaves it one of `parts` runs of its trips, as equal as can be. The longer ones come first.
void keep_part(ForOp loop, Value* part, Value* parts);

// Has only the first part count the value that an accumulator starts from.
void start_once(ForOp loop, size_t i, OpKind combine, Value* is_first);

// Moves ops that stand together, and whose results nothing else uses, into a new `if`.
Op* put_under(Value* condition, const std::vector<Op*>& ops);

// Gives the grid a further, last dimension, and returns its index.
Value* extend_grid(Op* grid, Value* count, const std::string& name, int64_t axis = -1);

}  // namespace tile
