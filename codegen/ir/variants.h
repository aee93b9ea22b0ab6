// A loop that runs many times in one call may need several kernels, such as one for aligned tensors
// and one for the rest. All but the first are its *variants*.
#pragma once

#include "codegen/ir/program.h"

namespace tile {

// Adds a variant of the kernel that has this number, and gives its own.
int64_t add_variant(Program& program, Function variant, int64_t of);

// For a traced program, in which the kernels of one loop have one name. Each axis gets its largest
// hint, so that one config suits them all. Those that are then equal become one, and the rest
// become variants, after the first kernel of every loop.
void merge_variants(Program& program);

}  // namespace tile
