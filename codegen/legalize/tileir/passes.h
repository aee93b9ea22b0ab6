// What a function needs before Tile IR can take it.
#pragma once

#include "codegen/ir/access.h"

namespace tile::tileir {

// Whether the box is a cell of a grid of such boxes, and not one that lies wholly outside.
bool is_tile_of_its_tensor(BoxAccess box);

// A Python float reaches a kernel as an f32, which is enough if that is all it is used as.
void narrow_float_params(Function& function);

// Tile IR's own cast always saturates, where PyTorch's may give an infinity or a NaN.
void round_float8_in_integers(Function& function);

}  // namespace tile::tileir
