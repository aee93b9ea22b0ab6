// The offsets of the rows that a `fill` {gathers}. One thread computes each, and hands it to the
// others of its warp, which copy the row together.
#pragma once

#include "codegen/ir/ir.h"

namespace tile {

// The offset of a row that gives zeros. No live row's is negative, and this one is aligned.
constexpr int64_t kDeadRow = -16;

inline Value* row_offsets_of(const Op* fill) { return fill->operand(fill->operands.size() - 2); }

// Row `lane + lanes * (warp + warps * register)`. Further threads and warps hold copies.
struct RowHolders {
  RowHolders(int64_t rows, const Function& function, int64_t warp_size);

  Layout layout() const;

  int64_t warp_size;
  int64_t warps;
  int64_t lanes;
  int64_t registers;
};

// The only tiles of a producer are such offsets, and the vectors from which they are computed.
void give_layouts_to_producer(const Function& function, int64_t warp_size);

}  // namespace tile
