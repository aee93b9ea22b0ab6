// What a function needs before Triton can take it, and hints that make it faster there.
#pragma once

#include "codegen/ir/ir.h"
#include "codegen/machine/target.h"

namespace tile {

// Gives f16 operands to each fp8 dot that the target has no unit for. That holds every fp8 exactly.
void widen_float8_dots(Function& function, const Target& target);

// A row that is walked by several loops should stay in the cache until the last, and no longer.
void hint_evictions(Function& function);

}  // namespace tile
