#pragma once

#include "codegen/gpu/kernel.h"
#include "codegen/ir/ir.h"

namespace tile {

// For low IR with {table_params}: each block finds its launch in a table, and reads its params from
// that row. A kernel that is persistent or has tensor maps stays as it is, and so do its launches.
void read_params_from_table(Function& function, GpuKernel& kernel);

}  // namespace tile
