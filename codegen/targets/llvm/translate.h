#pragma once

#include "codegen/ir/ir.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace tile {

inline constexpr const char* kEntryName = "tile_kernel";

// Adds the function that LoadedKernel::run calls. Each op of the low IR has one fixed translation.
llvm::Function* translate(const Function& low, llvm::Module& module);

}  // namespace tile
