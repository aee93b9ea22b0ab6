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

// Whether arithmetic makes it from params and block sizes, and so the same in every program.
bool host_computes(const Value* scalar);
// The same of its bounds.
bool host_knows(ForOp loop);

}  // namespace tile
