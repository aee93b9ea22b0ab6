#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "codegen/analysis/lane_values.h"

namespace tile {

// What tiles hold in their last lanes. It remembers the values that it has seen, so they must
// outlive it.
class Padding {
 public:
  using Known = std::optional<Scalar>;

  explicit Padding(Integers& integers) : integers_(integers), lanes_(integers) {}

  // The one value that the lanes along `dim` provably hold from `count` on. A `dim` of -1 asks
  // about every lane.
  Known of(Value* value, int64_t dim, Value* count);

  // The count of a load or mask from which on the lanes along `dim` hold `fill`; else null.
  Value* start_of(Value* value, int64_t dim, Scalar fill);

 private:
  bool is_covered(Value* live, Value* count);
  bool is_false_past(const Op& op, int64_t dim, Value* count);
  Known zero_if_off(Value* mask, int64_t dim, Value* count);
  Known of_result(Op* op, int64_t dim, Value* count);
  Known of_select(const Op& op, int64_t dim, Value* count);
  Known of_arithmetic(const Op& op, int64_t dim, Value* count);

  Value* count_behind(Value* value, int64_t dim);
  Value* count_behind_operands(const Op& op, int64_t dim);

  Integers& integers_;
  LaneValues lanes_;
  std::map<std::tuple<Value*, int64_t, Value*>, Known> known_;
  std::map<std::pair<Value*, int64_t>, Value*> counts_;
};

// Whether the two are one value, or equal constants. Either may be null.
bool is_same_count(const Value* a, const Value* b);

}  // namespace tile
