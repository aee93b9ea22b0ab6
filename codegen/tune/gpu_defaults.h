#pragma once

#include "codegen/config/config.h"
#include "codegen/machine/target.h"

namespace tile {

// Fills the open block sizes and reduction loops of the function's axes, for which there is room.
void choose_gpu_defaults(const Function& function, Config& config, const Target& target);

}  // namespace tile
