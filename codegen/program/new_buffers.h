// For passes that give a kernel or a program memory of its own.
#pragma once

#include "codegen/ir/builder.h"

namespace tile {

// A number that no buffer of this kernel's or program's body has.
int64_t unused_alias(const Block& body);

// Gives a kernel a last param, which is aligned and shares no memory, and returns a tensor of it.
// The builder stands before the grid.
Value* add_workspace_tensor(Builder& top, DType dtype, const Values& sizes, const Values& strides,
                            const std::string& name);

}  // namespace tile
