// LLVM's time grows with the square of the loops that follow one another in a function: for each,
// scalar evolution goes through the conditions of all that came before. So a very long block is
// cut into parts, and each becomes a function of its own.
#pragma once

#include <unordered_set>
#include <vector>

#include "codegen/ir/ir.h"

namespace llvm {
class BasicBlock;
}  // namespace llvm

namespace tile {

// Runs of ops in one block, by their first and their last. No two overlap.
struct Parts {
  std::unordered_set<const Op*> firsts;
  std::unordered_set<const Op*> lasts;
};

// A kernel of ordinary length has none.
Parts find_parts(const Function& low);

// Each part is given as its basic blocks, and is entered only through the first of them.
void outline(const std::vector<std::vector<llvm::BasicBlock*>>& parts);

}  // namespace tile
