// What sorts, selections and scans are built from.
#pragma once

#include "codegen/ir/formula.h"

namespace tile {

// Names the operands of a `least`.
struct LeastOp {
  const Op* op;

  int64_t dim() const { return op->attributes.integer("dim"); }
  Values ranks() const { return {op->operands.begin(), middle()}; }
  Values best() const { return {middle(), op->operands.end()}; }
  Values::const_iterator middle() const { return op->operands.begin() + std::ssize(op->results); }
};

// Whether one rank is less than another.
Expr precedes(Builder& b, const Values& first, const Values& second);

// A tile of this shape, whose lanes take the one at `index` along `dim`, and their own along the
// other dimensions.
Value* pick_along(Builder& b, Value* tile, int64_t dim, Value* index, const Shape& shape);

// Each of `a` where the test holds, and else of `b`.
Values chosen(Expr test, const Values& a, const Values& b);

}  // namespace tile
