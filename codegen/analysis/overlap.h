// Whether boxes of a tensor may share elements.
#pragma once

#include "codegen/ir/access.h"

namespace tile {

// Whether each trip of the loop makes the value anew.
bool is_made_in(const Value* value, const Op* loop);

// Whether arithmetic alone makes the scalar, from values that stand outside `around`.
bool is_invariant_in(const Value* scalar, const Op* around);

// Whether no trip of the loop touches an element that another does, by either box.
bool move_together(ForOp loop, BoxAccess a, BoxAccess b);
inline bool moves_with(ForOp loop, BoxAccess box) { return move_together(loop, box, box); }

// Whether that holds for every loop around the store.
bool never_repeats_a_place(Op* store);

// Whether two boxes of one tensor never share an element: in any trips of the loops around them, or
// where they stand in one block, in the same trip.
enum class Trips : uint8_t { Any, Same };
bool are_apart(BoxAccess a, BoxAccess b, Trips trips = Trips::Any);

}  // namespace tile
