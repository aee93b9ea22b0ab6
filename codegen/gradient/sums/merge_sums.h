#pragma once

#include "codegen/gradient/nest/kernel.h"

namespace tile::gradient {

// Where two loops over one range each add to the same boxes, as those of a softmax in two passes
// do, the later one computes both terms, and the gradient is written once.
void merge_sums(Kernel& kernel);

}  // namespace tile::gradient
