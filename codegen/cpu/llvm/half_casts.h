#pragma once

namespace llvm {
class Function;
}  // namespace llvm

namespace tile {

// Rewrites each cast between half and float as arithmetic on their bits. For a processor with no
// such instruction, LLVM would call a run-time library that the process may lack.
void expand_half_casts(llvm::Function& function);

}  // namespace tile
