// Boxes that Triton moves whole, through a tensor descriptor or a block pointer.
#pragma once

#include "codegen/config/config.h"
#include "codegen/ir/access.h"
#include "codegen/machine/target.h"

namespace tile {

// Gives {block_dims} to each load and store that can take the config's indexing: the dimensions of
// the tensor that the block has, the contiguous one last. In place of its counts, such an op has
// the places in the tensor at which its live lanes end. Run it after `order_accesses` and
// `expand_masks`.
void choose_blocks(Function& function, const Config& config, const Target& target);

inline bool is_block(BoxAccess box) { return box.op->attributes.has("block_dims"); }

}  // namespace tile
