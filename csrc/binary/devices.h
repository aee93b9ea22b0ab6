// The GPUs of this computer: AMD's under a ROCm build of PyTorch, and else NVIDIA's.
#pragma once

#include <string>

#include "codegen/machine/target.h"

namespace tile {

int device_count();

// Such as "sm_86" or "gfx942".
std::string device_architecture(int ordinal);

// With no `arch`, the device's own. Throws Unsupported for one whose code it does not run.
Target device_target(int ordinal, const std::string& arch = "");

// Whether a card of the architecture `own` runs code that was compiled for `arch`.
bool runs_code_for(const std::string& own, const std::string& arch);

}  // namespace tile
