// Rows that are too wide for one block, and are spread over a cluster so that each is read once.
#pragma once

#include "codegen/config/config.h"
#include "codegen/ir/ir.h"
#include "codegen/machine/target.h"

namespace tile {

// The chunk of this `:` axis that each block of a cluster should hold, if a tile has `beside` rows.
// It is 0 if one block holds the rows, if a cluster cannot, or if they are read only once anyway.
int64_t spread_chunk(const Function& function, int axis, int64_t beside, const Target& target);

// `loop_splits`, or if that is open, a block for each chunk of such a row.
int64_t loop_splits_of(const Function& function, const Config& config, const Target& target);

}  // namespace tile
