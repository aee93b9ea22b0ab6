#pragma once

#include "codegen/gradient/nest/kernel.h"
#include "codegen/gradient/reverse/adjoint.h"

namespace tile::gradient {

// The adjoint of the tile that a `pick` reads with these indices: for each lane, the sum over the
// lanes that took it. `kept` is as `kept_dims` gives it.
Adjoint put_back(Builder& b, const Kernel& kernel, const Type& tile, const Values& indices,
                 Ints kept, const Adjoint& picked);

}  // namespace tile::gradient
