#pragma once

#include "codegen/ir/ir.h"

namespace tile {

// Checks scoping, every attribute and op against its declaration, that the ops are of one level,
// and that each ring is balanced. Throws InternalError, with the function's text.
void verify(const Function& function);

// Checks one op alone: its counts and attributes, and its type rule. Throws std::logic_error.
void verify_op(Op& op);

}  // namespace tile
