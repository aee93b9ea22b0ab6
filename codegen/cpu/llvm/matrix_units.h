// The instructions behind codegen/cpu/lower/primitives.h: x86's AVX-512 BF16, and AMX.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <string_view>

namespace tile {

// Null if `callee` is not a primitive.
llvm::Value* call_primitive(llvm::IRBuilder<>& b, std::string_view callee,
                            std::vector<llvm::Value*> arguments, llvm::Type* result);

// If the function uses tile registers, sets their shapes on entry and frees them on each return.
void configure_tiles(llvm::Function& function);

// Asks Linux, once, to let this process use tile registers. False if it has none, or refuses.
bool may_use_tiles();

}  // namespace tile
