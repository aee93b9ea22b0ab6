#pragma once

#include <vector>

#include "codegen/passes/roll_rows/row_axis.h"

namespace tile {

// Replaces sinks that need nothing of each other with one loop over chunks, where the last stood.
void replace_with_chunk_loop(const std::vector<Op*>& sinks, const RowAxis& axis, int64_t chunk);

// Lets the block's ops work only on the chunk that begins at `start`.
void keep_chunk(const Block& block, const RowAxis& axis, Value* start, int64_t chunk);

// From here on the axis is one chunk long, but the program must still see its old block size.
void shorten(Function& function, const RowAxis& axis, int64_t chunk);

}  // namespace tile
