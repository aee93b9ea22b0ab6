#pragma once

#include "codegen/ir/ir.h"

namespace tile {

// The first atomic through which the order of the programs can change what the function computes,
// or null. Such an atomic adds floats, exchanges, has its old contents used, or meets another kind
// of atomic in the same memory.
const Op* order_dependent_atomic(const Function& function);

// Names the kernel and that atomic, as the subject of a sentence. Empty if there is none.
std::string describe_nondeterminism(const Function& function);

}  // namespace tile
