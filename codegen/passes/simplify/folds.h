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

// Any elementwise op: does it before its operands are broadcast.
Value* fold_broadcasts(Op* op);

Value* fold_arrange(Op* op);
Value* fold_pick(Op* op);
Value* fold_mask(Op* op, Facts& facts);

// Changes an access in place: drops a mask that is true, and passes scalars rather than their
// splats. Returns whether it did.
bool trim_access(Op* op);

// The rules that need to know a value's uses. Returns whether any applied.
bool fuse_with_users(Block& body);

}  // namespace tile
