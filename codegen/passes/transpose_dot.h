#pragma once

#include "codegen/ir/ir.h"

namespace tile {

// Turns a @ b into b.T @ a.T, which takes with it every tile that it meets lane for lane. Other ops
// get those tiles transposed back. Returns the dots that it turned.
std::vector<Op*> transpose_dot(const Block& body, const Op* dot);

// The transpose of a tile, computed that way from the start where it comes from memory.
Value* compute_transposed(Value* tile);

}  // namespace tile
