// The passes that every target runs. Each is a plain function in a file of its own name.
#pragma once

#include <functional>

#include "codegen/config/config.h"
#include "codegen/ir/ir.h"
#include "codegen/machine/target.h"

namespace tile {

// Whether roll_rows can walk this `:` axis in chunks.
bool can_roll(const Function& function, int axis);

// Walks each `:` axis that has a chunk length in `reduction_loops` in loops, one for each round of
// reductions and stores, which compute again what they need. An axis that cannot roll stays whole.
void roll_rows(Function& function, const Config& config);

// Makes inner loops with independent trips a part of the grid, where that fills the device or lets
// programs share what they read. It comes before the config is bound.
void join_loops(Function& function, const Config& config, const Target& target);

// How a set of axes that line up with each other is used.
struct AxisUse {
  int64_t block_size = 1;
  int64_t dot_rows_bytes = 0;  // If it is M of a dot, the element size of that dot's operands.
  int64_t dot_columns_bytes = 0;
  int64_t dot_inner_bytes = 0;
  int64_t dot_breadth = 0;  // Of the dots whose M it is, the greatest block size of N,
  bool in_batch = false;    // and whether any has a batch of more than one.
  // Whether it is in a dot that is worth padding. One of exact f32 with thin sides is not.
  bool is_worth_padding = false;
  bool is_row = false;  // In a kernel with no dot, a box is contiguous along it.
};

// Gives the lanes for an axis, at least its block size. Every access, reduction and dot already
// carries its count of live lanes, so a target may add lanes until the shape suits it.
using LaneRule = std::function<int64_t(const AxisUse&)>;

// Turns axes into sizes and `block_size` into constants. Throws UserError for a bad block size.
void bind_config(Function& function, const Config& config, const LaneRule& lanes);

// Removes every dimension of size 1, except the last two of a dot. An access that loses a dimension
// whose count may be 0 keeps that condition in another count, or in a scalar mask.
void drop_unit_dims(Function& function);

// Computes on f16, bf16 and fp8 in f32, rounding each result back. Afterwards only casts to and
// from f32, bitcasts, selects, masks, shape ops, memory ops and the operands of a dot see those
// dtypes.
void widen_arithmetic(Function& function);

// To a fixed point: folds constants, comparisons and branches that can be decided, merges equal
// ops, hoists loop-invariant scalars, removes dead code and masks that change nothing, and computes
// elementwise ops before a broadcast rather than after. It takes IR of any level.
void simplify(Function& function);

// Splits each innermost `for` that masks computed tiles (ragged tails, and comparisons of indices
// such as a causal mask) into a range that needs no mask and the ranges around it. It takes
// scheduled IR too. With `also_for_accesses`, a ragged load or store is reason enough. Run
// `simplify` afterwards.
void split_loops(Function& function, bool also_for_accesses = false);

}  // namespace tile
