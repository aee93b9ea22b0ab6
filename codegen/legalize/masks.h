// Spells out which lanes are live, for languages whose masks are tiles of bools. Run `simplify`
// after these passes: it shares the indices, and computes each before it is broadcast.
#pragma once

#include <functional>

#include "codegen/ir/access.h"
#include "codegen/ir/formula.h"

namespace tile {

// From the counts and the mask of a load or store: a bool, or a tile of them.
Value* live_lanes(Builder& builder, BoxAccess box);

// Turns each `mask` into a `select`.
void expand_masks(Function& function);

// Turns each load into a gather and each store into a scatter, but for those that are kept.
void expand_boxes(Function& function, const std::function<bool(BoxAccess)>& keep);

}  // namespace tile
