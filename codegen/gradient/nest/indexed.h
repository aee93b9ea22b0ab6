// Writes that have an index for each lane, as an atomic needs.
#pragma once

#include "codegen/gradient/nest/nest.h"

namespace tile::gradient {

// Replaces a `store` by a `scatter`. Any other op stays.
Op* indexed(Op* write);

// Turns a `scatter` into a relaxed atomic, and gives its result.
Value* make_atomic(Op* scatter, const std::string& combine);

}  // namespace tile::gradient
