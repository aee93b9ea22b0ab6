// Grids in which only the device knows how many programs have work: a loop whose trips are {dealt}
// as programs, or a branch such as `if tile.begin < n[b]` around all that a program does.
#pragma once

#include <optional>

#include "codegen/ir/rewrite.h"

namespace tile {

// The programs fall into *groups*, by their indices along the `outer` dimensions. In each group,
// only the first so many along `dim` have work.
struct RaggedGrid {
  Op* control;  // The loop or the branch.
  int64_t dim;  // For a loop, one past the grid's last.
  Ints outer;
  // What a group's count needs, in order, with the assertions that make it safe to compute.
  std::vector<Op*> counting;

  // Copies those ops, and gives the count as an i32. The map has the outer indices.
  Value* count(Builder& builder, ValueMap& map) const;
};

// With this op of the program's own block in control. Nothing unless a program that it leaves idle
// has no effect, and scalars that never change decide which those are.
std::optional<RaggedGrid> ragged_grid(const Function& function, Op* control);

}  // namespace tile
