#pragma once

#include "codegen/ir/ir.h"
#include "codegen/print/python/source_kernel.h"

namespace tile::tileir {

// Takes a grid of one dimension, and straightened boxes with no masks that lie on a grid of tiles.
SourceKernel print(const Function& function);

}  // namespace tile::tileir
