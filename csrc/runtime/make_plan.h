#pragma once

#include "codegen/ir/program.h"
#include "csrc/runtime/plan.h"

namespace tile {

using Executables = std::span<const std::shared_ptr<const Executable>>;

// Takes an executable for each kernel. Results that are arguments are left out, and none may be a
// number.
Plan make_plan(const Program& program, Executables executables);

// A plan that fits the same calls, and does nothing.
Plan make_plan_of_guards(const Program& program);

}  // namespace tile
