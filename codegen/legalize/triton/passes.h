// What a function needs before Triton can take it, and hints that make it faster there.
#pragma once

#include "codegen/config/config.h"
#include "codegen/ir/access.h"
#include "codegen/machine/target.h"

namespace tile {

// Gives f16 operands to each fp8 dot that the target has no unit for. That holds every fp8 exactly.
void widen_float8_dots(Function& function, const Target& target);

// A row that is walked by several loops should stay in the cache until the last, and no longer.
void hint_evictions(Function& function);

// A block is a box that Triton moves whole, through a tensor descriptor or a block pointer.
// Gives {block_dims} to each load and store that can take the config's indexing: the dimensions of
// the tensor that the block has, the contiguous one last. In place of its counts, such an op has
// the places in the tensor at which its live lanes end. Run it after `order_accesses` and
// `expand_masks`.
void choose_blocks(Function& function, const Config& config, const Target& target);

inline bool is_block(BoxAccess box) { return box.op->attributes.has("block_dims"); }

}  // namespace tile
