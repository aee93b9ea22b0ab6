#pragma once

#include <memory>

#include "csrc/hip/runtime.h"

namespace tile {

// Loads a kernel's code object on a device.
std::unique_ptr<Executable> load_hip(const HipRuntime& hip, const GpuKernel& kernel,
                                     const std::string& image, int ordinal);

}  // namespace tile
