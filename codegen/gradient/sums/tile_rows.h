#pragma once

#include "codegen/gradient/nest/kernel.h"

namespace tile::gradient {

// A long `:` axis along which the backward kernel folds nothing becomes a dimension of its grid.
// That is so once a row's statistics are saved, and only sums over other axes are left.
void tile_rows(Kernel& kernel);

}  // namespace tile::gradient
