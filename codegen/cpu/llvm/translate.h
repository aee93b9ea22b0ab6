#pragma once

#include "codegen/ir/ir.h"

namespace llvm {
class Module;
}  // namespace llvm

namespace tile {

inline constexpr const char* kEntryName = "tile_kernel";

// Adds the function that LoadedKernel::run calls, and any parts of it (see outline.h). Each op of
// the low IR has one fixed translation.
void translate(const Function& low, llvm::Module& module);

}  // namespace tile
