#pragma once

#include <vector>

#include "codegen/ir/ir.h"

namespace tile {

// For each axis, the first of those that line up with it: an `arrange` renames one to the other,
// directly or through others.
std::vector<int> axis_groups(const Function& function);

// Visits each result and each block argument.
void for_each_value(const Block& block, const std::function<void(Value*)>& visit);

}  // namespace tile
