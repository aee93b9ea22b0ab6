// Passes on a whole call. Where one takes `configs`, there is a completed one for each kernel.
#pragma once

#include <span>

#include "codegen/config/config.h"
#include "codegen/ir/program.h"

namespace tile {

// Replaces each composite by its formula, and each scan and fold by a loop of picks, and each sort
// by a `least`. What must recognise those ops comes before it. Configs, checks and backends come
// after.
void expand_whole_ops(Program& program);

// Refuses kernels whose programs would store different values to one place. With `bounds`, also
// keeps each access inside its tensor, by a proof, a guard or an `assert`. Throws UserError if the
// traced call is sure to do wrong. Launches of one kernel that need different checks get variants
// of it, so this gives the configs anew.
std::vector<Config> check_accesses(Program& program, std::span<const Config> configs, bool bounds);

// Horizontal fusion: puts independent launches of one kernel side by side, and marks them {merged}.
// Each such kernel lists the params in which they differ.
void merge_launches(Program& program);

// Fills each allocation: one of floats with `real`. A search does so, lest a kernel that skips a
// part seem right because the memory still holds an earlier answer.
void fill_allocations(Program& program, double real, int64_t other);

}  // namespace tile
