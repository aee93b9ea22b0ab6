// Which loops of a program need not run in one block, or in order. The user's loops say what is
// computed, and not what runs in parallel.
#pragma once

#include "codegen/ir/ir.h"
#include "codegen/machine/target.h"

namespace tile {

// The most parts that one loop is split into.
constexpr int64_t kMostSplits = 1024;

// The `for` ops of a program that no other holds.
std::vector<Op*> outermost_loops(const Function& function);

// Whether the effects of a loop are the same in whatever order its trips run.
bool has_unordered_effects(ForOp loop);

// The outermost loops, if none carries anything and their trips may run anywhere: each block then
// repeats what stands around them, and one has its effects. Else none.
std::vector<Op*> independent_loops(const Function& function);

// The first outermost loop, if it only accumulates and so may be split over a workspace. Else null.
Op* accumulating_loop(const Function& function);

// The loop inside that one which does all its work, as in `hl.tile([rows, columns])`. Its trips can
// be shared out too. Null if there is none.
Op* working_loop_in(ForOp loop);

// Whether that loop needs a workspace to run in so many parts, since no cluster can share it.
bool splits_over_workspace(const Function& function, int64_t parts, const Target& target);

// Whether its bounds are the same in every program.
bool host_knows(ForOp loop);

// How many programs of this function keep the whole machine busy.
int64_t programs_to_fill(const Function& function, const Target& target);

// Under these block sizes: by constants, by the hint of an axis (which may be -1), and by either.
std::optional<int64_t> known_trips(ForOp loop, const Ints& block_sizes);
std::optional<int64_t> tiles_along(const Function& function, int64_t axis, const Ints& block_sizes);
int64_t likely_trips(const Function& function, ForOp loop, const Ints& block_sizes);
// Likewise of the grid. A dimension of which nothing is known counts as 1.
int64_t likely_programs(const Function& function, const Ints& block_sizes);

}  // namespace tile
