// Decides which tiles get memory. The others are fused: each loop that needs one computes it.
#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "codegen/ir/rewrite.h"

namespace tile::cpu {

class Fusion {
 public:
  explicit Fusion(const Function& function);

  // A fused tile can be computed at any of its lanes without harm, whether needed or not. The
  // exception is a gather, which is fused only into a store.
  bool is_fused(const Value* tile) const { return fused_.contains(tile); }
  // The carried tile whose memory this one takes over, or null.
  const Value* overwrites(const Value* tile) const;
  // Whether `op` is the second to read this fused load, and so finds it in the cache.
  bool rereads(const Op* op, const Value* loaded) const;
  // The dimension along which computing the tile mostly reads consecutive elements.
  int fastest_dim(const Value* tile) const;

 private:
  // The ops whose loops compute or read a tile.
  struct Readers {
    std::map<Op*, bool> is_lane_for_lane;  // Whether each lane of the op needs only that lane.
    bool is_broadcast = false;
  };

  Readers find_readers(const Value* tile) const;
  void find_cost(const Op* op);
  bool should_fuse(Op* op) const;
  bool is_clobbered(Op* load) const;
  void find_overwrites(ForOp loop);
  void count_reads(Op* op);
  Ints reads_of(const Value* tile) const;

  Uses uses_;
  std::unordered_map<const Op*, size_t> order_;
  std::unordered_map<const Value*, int64_t> costs_;
  std::unordered_map<const Value*, Readers> readers_;  // Of tiles that could be fused.
  std::unordered_set<const Value*> fused_;
  std::unordered_map<const Value*, const Value*> overwrites_;
  std::unordered_map<const Value*, Ints> reads_;  // By dimension, how much is consecutive along it.
};

}  // namespace tile::cpu
