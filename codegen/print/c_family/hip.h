#pragma once

#include "codegen/gpu/kernel.h"
#include "codegen/ir/ir.h"
#include "codegen/machine/target.h"
#include "codegen/print/c_family/primitives.h"

namespace tile {

// Those that this low IR needs.
Primitives hip_primitives(const Function& function, const Target& target, const GpuKernel& kernel);

}  // namespace tile
