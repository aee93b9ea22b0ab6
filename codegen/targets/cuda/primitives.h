#pragma once

#include "codegen/ir/ir.h"
#include "codegen/targets/c_family/primitives.h"
#include "codegen/targets/gpu_kernel.h"

namespace tile {

// Those that this low IR needs.
Primitives cuda_primitives(const Function& function, const GpuKernel& kernel);

}  // namespace tile
