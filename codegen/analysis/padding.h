#pragma once

#include <optional>

#include "codegen/analysis/lane_values.h"

namespace tile {

// The one value that the tile provably holds in all lanes from `count` on along `dim`.
std::optional<Scalar> padding_of(Value* tile, int64_t dim, const Affine& count, Integers& integers);

}  // namespace tile
