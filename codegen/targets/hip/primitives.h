#pragma once

#include "codegen/ir/ir.h"
#include "codegen/targets/c_family/primitives.h"

namespace tile {

// Those that this low IR needs.
Primitives hip_primitives(const Function& function);

}  // namespace tile
