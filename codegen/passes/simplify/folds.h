// The rules of `simplify`. A fold looks at one op, whose operands are already simple, and returns
// what replaces its result, or null. What it builds before the op is simplified in turn.
#pragma once

#include "codegen/analysis/lane_values.h"
#include "codegen/analysis/padding.h"
#include "codegen/ir/builder.h"

namespace tile {

struct Facts {
  Integers integers;
  LaneValues lanes{integers};
  Padding padding{integers};
};

// Any elementwise op: constants, and identities that hold for every input.
Value* fold_algebra(Op* op);

// An elementwise op on i32 or i64, by what can be proved about its operands.
Value* fold_integers(Op* op, Facts& facts);

// False for what is not a tile, or is broadcast along that dimension.
bool varies_along(const Value* value, int64_t dim);

// Any elementwise op, or a gather: does it before its operands are broadcast.
Value* fold_broadcasts(Op* op);

// One that trim_access leaves as it is.
Value* fold_gather(Op* op, Facts& facts);

Value* fold_arrange(Op* op);
Value* fold_pick(Op* op);
Value* fold_mask(Op* op, Facts& facts);

// Changes an access in place: drops a mask that is true, and passes scalars rather than their
// splats. Returns whether it did.
bool trim_access(Op* op);

// The rules that need to know a value's uses. Returns whether any applied.
bool fuse_with_users(Block& body);

}  // namespace tile
