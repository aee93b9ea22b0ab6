#pragma once

#include "codegen/print/python/language.h"

namespace tile::tileir {

// Takes a grid of one dimension, and straightened boxes with no masks that lie on a grid of tiles.
SourceKernel print(const Function& function);

}  // namespace tile::tileir
