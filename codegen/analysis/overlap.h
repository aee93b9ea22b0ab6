// Whether boxes of a tensor may share elements.
#pragma once

#include "codegen/ir/access.h"

namespace tile {

// Whether each trip of the loop makes the value anew.
bool is_made_in(const Value* value, const Op* loop);

// Whether no two trips of the loop touch the same element.
bool moves_with(ForOp loop, BoxAccess box);

// Whether that holds for every loop around the store.
bool never_repeats_a_place(Op* store);

// Whether two boxes of one tensor never share an element, in any trips of the loops around them.
bool are_apart(BoxAccess a, BoxAccess b);

}  // namespace tile
