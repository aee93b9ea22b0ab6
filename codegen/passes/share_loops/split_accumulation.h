// How the values that a loop accumulates are computed in parts, and put together again.
#pragma once

#include <map>

#include "codegen/ir/formula.h"
#include "codegen/passes/share_loops/winners.h"

namespace tile {

class SplitAccumulation {
 public:
  // The loop must have `accumulators_of`. It may get further carried values.
  explicit SplitAccumulation(ForOp loop);

  // Whether `combine` alone makes this carried value, and no other one depends on it.
  bool is_plain(size_t i, OpKind combine) const;

  // Lets the loop run any part of its trips. The builder of `is_first` stands before the loop.
  void start_part(const Expr& is_first) const;

  // The loop's results, from those of its parts along a first dimension.
  Values combine(Builder& builder, const Values& parts, Value* live_parts) const;

 private:
  Expr rate_of(Builder& builder, const Rate& rate, DType dtype) const;
  Expr floor_of(Builder& builder, size_t peak) const;
  Value* weights(Builder& builder, size_t sum, Value* peaks, Value* peak) const;
  void keep_finite(size_t peak, const Expr& is_first) const;

  ForOp loop_;
  std::vector<Accumulator> accumulators_;
  std::map<size_t, Standing> standings_;  // By the best value of each contest.
};

}  // namespace tile
