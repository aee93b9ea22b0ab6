// A sum of exponentials need not wait for the maximum that is subtracted from them. It can be taken
// beside the maximum so far, and rescaled whenever that changes:
//
//   sum(exp(x - c)) = sum(exp(x - shift)) * exp(shift - c)
//
// The shift is the maximum, held to finite numbers. Infinities and NaN then come out as they do on
// the left: where `c` is the maximum, a row of -inf gives 0 * exp(inf), and one with +inf gives
// inf * 0.
#pragma once

#include "codegen/ir/builder.h"
#include "codegen/passes/roll_rows/row_axis.h"

namespace tile {

// Merges each such sum along the axis into the `reduce` of the maximum. That gains {exponential,
// rate} and a second result, the sum around its shift, and must then be rolled.
void merge_online_sums(Function& function, const RowAxis& axis);

inline bool is_online_sum(const Op* op) { return op && op->attributes.has("exponential"); }

// Takes a merged `reduce`, or the `add` by which a rolled one yields its sum. In a loop, the
// maximum is the carried value just before the sum.
class OnlineSum {
 public:
  OnlineSum(Builder& builder, const Op* op) : builder_(builder), attributes_(op->attributes) {}

  // The maximum and the sum, once they include the lanes of `tile`, a mask, along `dim`.
  Values extend(Value* peak, Value* sum, Value* tile, int64_t dim);
  // The same for the whole, from those of its parts, which lie along the last dimension.
  Values join(Value* peaks, Value* sums);
  // The sum around `centre` rather than around the shift.
  Value* moved(Value* peak, Value* sum, Value* centre);

 private:
  Value* shift_for(Value* peak);
  Value* exponential(Value* exponent);
  Value* spread(Value* reduced, const Value* like, int64_t dim);

  Builder& builder_;
  Attributes attributes_;
};

}  // namespace tile
