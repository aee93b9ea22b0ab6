#pragma once

#include "codegen/gpu/kernel.h"
#include "codegen/ir/ir.h"
#include "codegen/machine/target.h"

namespace tile {

// Replaces scheduled IR by the low IR of one thread, and fills in all of `kernel` but its source.
void lower_for_gpu(Function& function, const Target& target, GpuKernel& kernel);

// On the low IR. It changes only a kernel that has hundreds of such loops.
void unroll_short_loops(Function& function);

}  // namespace tile
