#pragma once

#include <vector>

#include "codegen/passes/roll_rows/row_axis.h"

namespace tile {

// Replaces sinks that need nothing of each other with one loop over chunks, where the last stood.
void replace_with_chunk_loop(const std::vector<Op*>& sinks, const RowAxis& axis, int64_t chunk);

}  // namespace tile
