// Reading the indices and the mask of an access as the origins and counts of a box.
#pragma once

#include <optional>

#include "codegen/ir/builder.h"

namespace tile {

// A tile of integers that count up from `first` along one dimension.
struct Ramp {
  Value* first;
  int64_t dim;
};
std::optional<Ramp> as_ramp(Builder& builder, Value* tile);

// Appends `counts`, lowered to where the mask ends each dimension, and then what is left of the
// mask if that is a scalar. A null count stands for all the lanes. False if the mask does more.
bool append_counts(Builder& builder, Values& operands, const Type& type, Values counts,
                   Value* mask);

}  // namespace tile
