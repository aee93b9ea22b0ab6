#pragma once

#include "codegen/config/config.h"
#include "codegen/machine/target.h"

namespace tile {

// Fills the open block sizes and reduction loops of the function's axes, for which there is room.
void choose_gpu_defaults(const Function& function, Config& config, const Target& target);

// A `:` axis that is never reduced has no entry in a config. This gives one that is too wide for a
// block a {chunk}, in which roll_rows walks it. It also marks the dots for split_deep_dots.
void limit_gpu_rows(Function& function, Config config, const Target& target);

}  // namespace tile
