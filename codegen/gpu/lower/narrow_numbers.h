// Numbers of fewer than 32 bits share a register. These convert them, and compute on them, where
// they lie.
#pragma once

#include "codegen/gpu/lower/tiles.h"

namespace tile {

// Whether the tile is an array that was made in whole words of 32 bits.
bool is_in_words(const Tiles& tiles, const Value* tile);

// Register `i` of an f32 tile that is made from narrower numbers; nothing for any other.
std::optional<Expr> widened_element(Tiles& tiles, const Value* tile, const Expr& i);

// Computes registers `i` and `i + 1` of an f32 tile, and rounds them to the pair of narrow floats
// at `to`.
void round_pair(Tiles& tiles, const Expr& to, const Value* wide, const Expr& i);

}  // namespace tile
