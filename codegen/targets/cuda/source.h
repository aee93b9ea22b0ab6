#pragma once

#include "codegen/ir/ir.h"
#include "codegen/targets/gpu_kernel.h"

namespace tile {

// Sets the kernel's name and its CUDA source, which needs no headers, from low IR.
void print_cuda(const Function& function, GpuKernel& kernel);

}  // namespace tile
