#pragma once

#include <optional>

#include "codegen/ir/ir.h"

namespace tile {

// A matrix whose rows are each contiguous, and lie anywhere or are masked off.
struct RowGather {
  Op* box;         // A load that nothing uses, in which every row is at offset 0.
  Value* offsets;  // Of each row from there, in elements; kDeadRow for one that gives zeros.
  int64_t run;     // The elements, up to 16 bytes, that are always aligned and live together.
};

// For a gather, or a load with a mask. It adds ops before the access, even if the answer is no.
std::optional<RowGather> as_row_gather(Op* access);

}  // namespace tile
