#pragma once

#include "codegen/ir/formula.h"

namespace tile::gradient {

// For each of the first `count` lanes along `dim`, the product of the others. No lane is divided
// by.
Expr product_of_others(Builder& b, Value* tile, int64_t dim, int64_t count);

}  // namespace tile::gradient
