#pragma once

#include "codegen/gradient/nest/nest.h"

namespace tile::gradient {

// Moves a sum out of the inner loops that its address ignores, which then carry its term. Unless
// its places are known to be `inside` its tensor, it is skipped where the loops never reached it.
void carry_in_registers(Op* sum, bool is_inside);

}  // namespace tile::gradient
