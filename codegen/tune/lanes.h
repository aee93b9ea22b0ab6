#pragma once

#include "codegen/passes/passes.h"
#include "codegen/targets/target.h"

namespace tile {

// The lanes that the target gives an axis: at least its block size.
inline int64_t lanes_for(const AxisUse& use, const Target& /*target*/) { return use.block_size; }

}  // namespace tile
