// Integer tiles that step evenly from lane to lane: indices, and what is compared with them.
#pragma once

#include <optional>
#include <unordered_map>

#include "codegen/analysis/integers.h"

namespace tile {

// The lane at (x0, x1...) holds base + steps[0] * x0 + steps[1] * x1...
struct LaneAffine {
  Affine base;
  Ints steps;  // Empty for a scalar.

  LaneAffine operator+(const LaneAffine& other) const;
  LaneAffine operator*(int64_t factor) const;
  Affine least(const Shape& shape) const;
  Affine greatest(const Shape& shape) const;
  // The dimension that has this step, if no other has any.
  std::optional<int64_t> only_dim(int64_t step) const;
};

// An op that gives the quotient, rounded down, or else the remainder, of its first operand `by` a
// positive constant. It may be spelled as a shift or a mask.
struct ConstantDivision {
  int64_t by;
  bool is_quotient;
};
std::optional<ConstantDivision> as_constant_division(const Op& op);

// Remembers the values that it has seen, so they must outlive it.
class LaneValues {
 public:
  explicit LaneValues(Integers& integers) : integers_(integers) {}

  // For an i32 or i64 scalar, or such a tile with plain sizes.
  const std::optional<LaneAffine>& of(Value* value);

  // For an `lt` or `le`: what is 0 or more in just the lanes where it holds.
  std::optional<LaneAffine> margin(const Op& comparison);

  // What an `lt` or `le` gives in every lane, if that can be proved.
  std::optional<bool> decide(const Op& comparison);

  // Along `dim`, each aligned run of this many lanes of a tile gives one quotient by `divisor`.
  int64_t quotient_run(Value* tile, int64_t divisor, int64_t dim);

  // Whether every lane is provably `least` or more.
  bool is_at_least(Value* value, int64_t least);

 private:
  std::optional<LaneAffine> describe(Value* tile);
  std::optional<LaneAffine> arithmetic(const Op& op);

  Integers& integers_;
  std::unordered_map<const Value*, std::optional<LaneAffine>> known_;
};

}  // namespace tile
