// Exchanging two loops where the range of the inner one moves with the outer one's index.
#pragma once

#include "codegen/gradient/nest/nest.h"

namespace tile::gradient {

bool range_follows(ForOp inner, ForOp outer);

// Where a sum stands under a test such as `tile.begin < length`, the tile's loop ends there
// instead, and the branch goes. That loop's end then stands inside it, until `renest`. Gives
// whether no branch is left around the sum.
bool end_loops_at_guards(Op* sum);

// Whether both ends of that range only rise, by arithmetic that can be undone.
bool can_exchange_ranges(const Function& function, ForOp outer, ForOp inner);

// Gives the inner loop all its ranges together, and the outer one the trips in which the inner
// one's tile had a lane. The terms of sums become 0 in the lanes that were outside. The loops are
// then in the wrong order, until `renest`.
void exchange_ranges(const Function& function, ForOp outer, ForOp inner);

}  // namespace tile::gradient
