// What the hardware's wide accesses can do for a box of a tensor.
#pragma once

#include <optional>

#include "codegen/analysis/lane_runs.h"
#include "codegen/ir/access.h"
#include "codegen/ir/builder.h"

namespace tile {

// The most elements along one side of a TMA copy.
constexpr int64_t kMostBoxSide = 256;

// The dimension of the tile along which the tensor has stride 1.
std::optional<int64_t> contiguous_dim(BoxAccess box);

// The most elements along the contiguous dimension, up to `bytes`, that are always aligned
// together.
int64_t aligned_run(BoxAccess box, int64_t bytes);

// The same, if they must also be live or dead together.
int64_t whole_run(BoxAccess box, int64_t bytes);

// cp.async moves no less.
constexpr int64_t kLeastCopyBytes = 4;

// Narrower vectors than this are worth widening, at the price of shifting them between threads.
constexpr int64_t kLeastShiftedBytes = 8;

// Whether the box has rows, and they are known to be aligned to less than that.
bool is_misaligned(BoxAccess box);

// Whether such rows keep their vectors, by the spans of its layout.
bool goes_in_spans(BoxAccess box, int64_t warp_size);

// The tensor's dimensions that a tensor map for this box needs, the contiguous one first.
Ints mapped_dims(BoxAccess box);

// A scalar that holds where a TMA copy does exactly what the access means. A TMA copy stops at
// the edge of the tensor, not at the box's count, so this may depend on the position of the box.
Value* tma_condition(Builder& builder, BoxAccess box);

}  // namespace tile
