#pragma once

#include "codegen/ir/ir.h"

namespace tile {

// Computes the results of a `sort`, before it, with a `least`.
Values expand_sort(Op* sort);

}  // namespace tile
