#pragma once

#include <string>
#include <string_view>

#include "codegen/ir/ir.h"
#include "codegen/machine/target.h"

namespace tile {

struct PrintedKernel {
  std::string name;
  std::string definition;
};

// Low IR as a C++ function, after `heading`. No name of the user's hides a word of `prelude`.
PrintedKernel print_c_kernel(const Function& function, Dialect dialect, std::string_view heading,
                             std::string_view prelude);

// Turns the comments that name the user's lines into directives, so that a profiler shows the spec.
std::string with_line_directives(std::string_view source, std::string_view folder);

bool has_user_assembly(std::string_view source);

}  // namespace tile
