// The backward pass has its own best tiles, but must differentiate what the forward pass computed
// under its block sizes. An axis gets a block size of its own if no lane of it sees another, except
// in a sum that its loop accumulates. Where the kernel also reads a tile's `begin` or `end`, as a
// causal loop does, that stays the forward tile's, and the new block size must divide the old one.
// Every other axis keeps its size.
#pragma once

#include "codegen/gradient/nest/kernel.h"

namespace tile::gradient {

// A loop that passes the test keeps its tiles in any case.
void retile(Kernel& kernel, const OpTest& is_ordered);

// Whether the loop's range may be cut into tiles anywhere.
bool tiles_freely(const Function& function, const Op* loop);

}  // namespace tile::gradient
