#pragma once

#include <memory>

#include "codegen/targets/gpu_kernel.h"
#include "csrc/cuda/driver.h"
#include "csrc/executable.h"

namespace tile {

// Loads a kernel's cubin on a device. It launches on PyTorch's current stream for that device.
std::unique_ptr<Executable> load_cuda(const Driver& driver, GpuKernel kernel,
                                      const std::string& cubin, int ordinal);

}  // namespace tile
