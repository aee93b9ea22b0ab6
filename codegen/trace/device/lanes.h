// What the ops that move data within a tile share. An axis may have more lanes than its block
// size, so coordinates come from block sizes, and what the spare lanes hold means nothing.
#pragma once

#include <string_view>

#include "codegen/trace/device/tracer.h"

namespace tile::trace {

// Each lane's position along `dim`: a scalar, or a tile of `shape`.
Value* coordinate(Tracer& tracer, const Shape& shape, int64_t dim);
// The coordinates among `dims` of a row-major position.
Values unravel(Tracer& tracer, Value* position, const Shape& dims);

// A tile of `shape` that holds `x` at these coordinates, which are in range on each live lane.
Value* pick(Tracer& tracer, Value* x, const Values& indices, const Shape& shape);
// Each lane takes the one at `index` along `dim`.
Value* pick_along(Tracer& tracer, Value* x, int64_t dim, Value* index, const Shape& shape);

// False on the lanes that are padding although they lie below the count of `dim`, as in a short row
// of a jagged tile. Null if there can be none.
Value* gap_mask(Tracer& tracer, const Shape& shape, int64_t dim);
// False on all padding along `dim`. A scalar, or a tile of `shape`.
Value* live_mask(Tracer& tracer, const Shape& shape, int64_t dim);

// Fails the launch with this message if the scalar is false.
void require_at_run_time(Tracer& tracer, Value* condition, std::string message);
// The same, but it stands where the condition was computed, and has that line.
void require_where_defined(Operand condition, std::string message);
// As the first, if `dim` has padding when `op` is reached.
void require_unpadded(Tracer& tracer, Dim dim, std::string_view op);

// An axis of this constant length, with no padding.
Dim axis_of_length(Tracer& tracer, int64_t length);

}  // namespace tile::trace
