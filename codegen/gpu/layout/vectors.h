// The layouts of the vectors that stand beside dots, such as gates, decays and scales.
#pragma once

#include <functional>

#include "codegen/ir/ir.h"

namespace tile {

// Whether a second layout of the tile is better read from its ring than converted from the first.
bool is_read_again(const Value* tile);

// The sets of tiles of an op that must have one layout.
using Lockstep = std::function<std::vector<Values>(Op*)>;

// Once every tile has a layout, gives each family of vectors the one in which it costs least.
void lay_out_vectors(const Function& function, const Lockstep& lockstep, int64_t warp_size);

}  // namespace tile
