#pragma once

#include "codegen/ir/ir.h"

namespace tile {

// Checks scoping, and each op against its line of the op table. Throws InternalError, with the
// function's text.
void verify(const Function& function);

}  // namespace tile
