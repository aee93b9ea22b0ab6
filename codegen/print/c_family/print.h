#pragma once

#include <string>
#include <string_view>

#include "codegen/gpu/kernel.h"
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

// Sets the kernel's name and its source, which needs no headers, from low IR.
void print_gpu_source(const Function& function, const Target& target, GpuKernel& kernel);

}  // namespace tile
