#pragma once

#include <memory>

#include "codegen/gpu/kernel.h"
#include "csrc/cuda/driver.h"
#include "csrc/executable.h"

namespace tile {

// Loads a kernel's cubin or PTX on a device.
std::unique_ptr<Executable> load_cuda(const Driver& driver, GpuKernel kernel,
                                      const std::string& image, int ordinal);

}  // namespace tile
