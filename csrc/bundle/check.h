#pragma once

#include "csrc/bundle/bundle.h"

namespace tile {

// Throws Unreadable unless each index and size is in bounds, and each program suits its schema and
// its binaries. Machine code cannot be checked.
void check_bounds(const Bundle& bundle);

}  // namespace tile
