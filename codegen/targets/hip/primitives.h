#pragma once

#include "codegen/ir/ir.h"
#include "codegen/targets/c_family/primitives.h"
#include "codegen/targets/gpu_kernel.h"
#include "codegen/targets/target.h"

namespace tile {

// Those that this low IR needs.
Primitives hip_primitives(const Function& function, const Target& target, const GpuKernel& kernel);

}  // namespace tile
