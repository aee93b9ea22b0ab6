#pragma once

#include "codegen/ir/ir.h"
#include "codegen/targets/gpu_kernel.h"
#include "codegen/targets/target.h"

namespace tile {

// Sets the kernel's name and its source, which needs no headers, from low IR.
void print_gpu_source(const Function& function, const Target& target, GpuKernel& kernel);

}  // namespace tile
