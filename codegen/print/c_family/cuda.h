#pragma once

#include "codegen/gpu/kernel.h"
#include "codegen/ir/ir.h"
#include "codegen/print/c_family/primitives.h"

namespace tile {

// Those that this low IR needs.
Primitives cuda_primitives(const Function& function, const GpuKernel& kernel);

}  // namespace tile
