#pragma once

#include <vector>

#include "codegen/config/config.h"
#include "codegen/ir/ir.h"

namespace tile {

// One for each axis. Throws UserError for one that its axis cannot have.
Ints block_sizes_of(const Function& function, const Config& config);

// Of an integer that constants and these block sizes decide.
std::optional<int64_t> known_integer(const Value* value, const Ints& block_sizes);

// For each axis, the first of those that line up with it: an `arrange` renames one to the other,
// directly or through others.
std::vector<int> axis_groups(const Function& function);

// Visits each result and each block argument.
void for_each_value(const Block& block, const std::function<void(Value*)>& visit);

}  // namespace tile
