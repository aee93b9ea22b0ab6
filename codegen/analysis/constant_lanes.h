#pragma once

#include <optional>

#include "codegen/ir/ir.h"

namespace tile {

// What an integer tile of this shape holds, lane by lane in row-major order, if it is computed from
// nothing but `iota` and constants. A scalar stands for every lane.
std::optional<Ints> constant_lanes(const Value* value, const Shape& shape);

// How far apart the neighbours along each dimension are in that order.
Ints row_major_strides(const Shape& shape);

}  // namespace tile
