// What a kernel and its config may assume of the host's values. Each function guards its answer,
// and asks no more than the program's generality allows.
#pragma once

#include "codegen/trace/host/views.h"

namespace tile::host {

// Indices below this stay within 32 bits when a tile is added to them.
constexpr int64_t kNarrowLimit = (int64_t{1} << 31) - (1 << 24);

// The absolute value, by a guard on the sign.
Symbol magnitude(const Symbol& x);

// What a kernel receives. Only what derives from sizes is narrowed.
DType param_dtype(const Symbol& x);

// The attributes of the `param` for a number, and of that for a tensor's pointer.
Attributes param_facts(const Symbol& x);
Attributes pointer_facts(const Tensor& x);

// Whether an offset or an index may pass 2^31.
bool is_wide(const Tensor& x);

// A rough size, for choosing a config.
int64_t size_class(const Symbol& size);
// Cuts the classes from 128 to 16,384 finely enough to count the tiles of a product.
int64_t fine_size_class(const Symbol& size);

// An upper bound on the length of a `:` axis: 16, 2^k or 3 * 2^k, and on wide rows 5 or 7 * 2^k.
int64_t capacity_for(const Symbol& length);

}  // namespace tile::host
