#include "codegen/cpu/llvm/outline.h"

#include <llvm/IR/Function.h>
#include <llvm/IR/Instructions.h>
#include <llvm/Transforms/Utils/CodeExtractor.h>

#include <algorithm>

#include "codegen/support/error.h"

namespace tile {
namespace {

// In loops and branches. A part is long enough that calling it costs next to nothing.
constexpr int64_t kLongBlock = 256;
constexpr int64_t kPartLength = 32;
constexpr int64_t kHasParts = -1;

// Gives the block's length, or kHasParts.
int64_t cut(const Block& block, Parts& parts) {
  std::vector<int64_t> lengths;
  int64_t total = 0;
  bool has_parts = false;
  for (const auto& op : block.ops) {
    int64_t length = op->blocks.empty() ? 0 : 1;
    for (const auto& inner : op->blocks) {
      const int64_t more = cut(*inner, parts);
      length = length == kHasParts || more == kHasParts ? kHasParts : length + more;
    }
    lengths.push_back(length);
    has_parts |= length == kHasParts;
    total += std::max<int64_t>(length, 0);
  }
  if (total <= kLongBlock) return has_parts ? kHasParts : total;

  const Op* first = nullptr;
  int64_t so_far = 0;
  size_t index = 0;
  for (const auto& op : block.ops) {
    const int64_t length = lengths[index++];
    if (!first && length > 0) first = op.get();
    so_far += length;
    if (so_far >= kPartLength && length != kHasParts) {
      parts.firsts.insert(first);
      parts.lasts.insert(op.get());
    }
    if (so_far >= kPartLength || length == kHasParts) {
      first = nullptr;
      so_far = 0;
    }
  }
  return kHasParts;
}

}  // namespace

Parts find_parts(const Function& low) {
  Parts parts;
  cut(*low.body, parts);
  return parts;
}

void outline(const std::vector<std::vector<llvm::BasicBlock*>>& parts) {
  if (parts.empty()) return;
  const llvm::CodeExtractorAnalysisCache cache(*parts[0][0]->getParent());
  for (std::vector<llvm::BasicBlock*> blocks : parts) {
    // A failed assertion returns from the kernel, not from the part.
    std::erase_if(blocks, [](const llvm::BasicBlock* each) {
      return llvm::isa<llvm::ReturnInst>(each->getTerminator());
    });
    TILE_CHECK(llvm::CodeExtractor(blocks).extractCodeRegion(cache), "cannot outline a part");
  }
}

}  // namespace tile
