// How blocks may share the loops of a GPU's kernel, as a model needs it for many configs.
#pragma once

#include "codegen/config/config.h"
#include "codegen/ir/ir.h"
#include "codegen/machine/target.h"

namespace tile {

class LoopSharing {
 public:
  // Any completed config will do that rolls the same rows.
  LoopSharing(const Function& function, Config config, const Target& target);

  // Whether its loops join the grid unasked, and whether `loop_splits` can pass a cluster's size.
  bool joins() const { return joins_; }
  bool splits() const { return splits_; }
  bool needs_workspace(const Config& config) const;

  // Null if it is a rolled row, or if there is none.
  Op* loop() const { return loops_.empty() ? nullptr : loops_[0]; }
  // About how many trips there are to share, under the block size of each axis.
  int64_t trips(const Config& config, const Ints& sizes) const;

 private:
  const Function& function_;
  std::vector<Op*> loops_;  // Each holds the next.
  bool joins_ = false;
  bool splits_ = false;
  int64_t most_in_cluster_ = 1;
};

}  // namespace tile
