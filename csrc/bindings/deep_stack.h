#pragma once

#include <cstddef>
#include <functional>

#include "codegen/ir/program.h"

namespace tile {

size_t count_ops(const Function& function);

// Passes recurse along chains of ops, so `work` on many ops runs on a stack that has room for all.
void with_stack_for(size_t ops, const std::function<void()>& work);

void with_stack_for(const Program& program, const std::function<void()>& work);

}  // namespace tile
