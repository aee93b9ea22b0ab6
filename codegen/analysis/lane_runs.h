// What neighbouring lanes of an index have in common, whatever data the index is made from. In
// `128 * rows[:, None] + iota`, each aligned run of 128 lanes counts up from a multiple of 128.
#pragma once

#include <map>

#include "codegen/analysis/lane_values.h"
#include "codegen/ir/access.h"

namespace tile {

// A length of 0 stands for any. It remembers the values that it has seen, so they must outlive it.
class LaneRuns {
 public:
  LaneRuns() = default;
  LaneRuns(const LaneRuns&) = delete;
  LaneRuns& operator=(const LaneRuns&) = delete;

  // The tile has one value in each aligned run of this many lanes along `dim`.
  int64_t uniform(Value* tile, int64_t dim);

  // Each aligned run of this many lanes along `dim` counts up from a multiple of its length. Null
  // if the lanes are not known to count up at all.
  std::optional<int64_t> counting(Value* tile, int64_t dim);

 private:
  int64_t uniform_result(const Op& op, int64_t dim);
  std::optional<int64_t> counting_result(const Op& op, int64_t dim);
  // A power of two that divides every lane.
  int64_t divisor(Value* value);
  int64_t divisor_of_result(const Op& op);
  int64_t divisor_beside(const LaneAffine& lanes, int64_t dim);

  Integers integers_;
  LaneValues lanes_{integers_};
  std::map<std::pair<Value*, int64_t>, int64_t> uniform_;
  std::map<std::pair<Value*, int64_t>, std::optional<int64_t>> counting_;
  std::map<Value*, int64_t> divisors_;
};

inline int64_t uniform_run(Value* tile, int64_t dim) { return LaneRuns().uniform(tile, dim); }

// Lanes along `dim` reach neighbouring elements, of which `length` are aligned and live together.
// Those fill at most `bytes`.
struct IndexedRun {
  int64_t dim;
  int64_t length;
};
std::optional<IndexedRun> indexed_run(IndexedAccess access, int64_t bytes);

}  // namespace tile
