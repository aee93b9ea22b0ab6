#pragma once

#include "codegen/gpu/kernel.h"
#include "codegen/ir/ir.h"
#include "codegen/machine/target.h"

namespace tile {

// Sets the kernel's name and its source, which needs no headers, from low IR.
void print_gpu_source(const Function& function, const Target& target, GpuKernel& kernel);

}  // namespace tile
