// Correctly rounded f32 divisions, for a group of registers at a time.
#pragma once

#include "codegen/gpu/lower/tiles.h"
#include "codegen/machine/target.h"

namespace tile {

// Whether the op is a division that divide_group does faster than one for each register would.
bool divides_in_groups(const Op* op, const Target& target);

// How many of a tile's `count` registers make a group.
int64_t group_size(int64_t count);

// Computes the group of registers from `first` on, into the array of the op's result.
void divide_group(Tiles& tiles, const Uses& uses, const Op* op, const Expr& array,
                  const Expr& first);

// Whether it divides 64-bit integers and rounds down, by a variable that several registers share.
bool shares_long_divisor(const Op* op);

}  // namespace tile
