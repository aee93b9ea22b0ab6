// For languages that cannot index by a tile: loops that visit its lanes one at a time.
#pragma once

#include <functional>
#include <optional>

#include "codegen/analysis/lane_values.h"
#include "codegen/ir/builder.h"

namespace tile {

// For each dimension of a tile, whether its lanes may differ along it.
std::vector<bool> varying_dims(const Value* tile);

// The dimension along which an index counts up by one, if it stays the same along all others.
std::optional<int64_t> ramp_dim(Value* index, LaneValues& lanes);

// The part of a tile at these scalar coordinates, bit for bit. A null one keeps its dimension.
Value* slice_at(Builder& builder, Value* tile, const Values& coordinates);

// Nested loops over each dimension that is `swept`. The body is given their indices, with null for
// the other dimensions, and the next value of `carried`, which may be null, is what it returns.
using SweepBody = std::function<Value*(Builder&, const Values& coordinates, Value* carried)>;
Value* sweep(Builder& builder, const Shape& shape, const std::vector<bool>& swept, Value* carried,
             const SweepBody& body);

// Turns each `pick` into a sweep that offers every slice of its tile to every lane of its result.
void expand_picks(Function& function);

}  // namespace tile
