#pragma once

#include "codegen/ir/ir.h"

namespace tile {

struct Program;

// Checks scoping, every attribute and op against its declaration, that the ops are of one level,
// and that each ring is balanced. Throws InternalError, with the function's text.
void verify(const Function& function);

void verify(const Program& program);
// Only its host code, and its launches if it has its kernels.
void verify_host(const Program& program);

}  // namespace tile
