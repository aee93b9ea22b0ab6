// The passes that take a `least` apart, and the parts that they are built from.
#pragma once

#include "codegen/ir/formula.h"
#include "codegen/ir/rewrite.h"

namespace tile {

// Joins the two halves of each rank into one i64, where they fit.
void pack_ranks(Function& function);

// It gives each thread of a GPU a few thousand instructions.
constexpr int64_t kMostUnrolledNetwork = 1 << 16;

// Replaces each `least` by a network of picks. It is unrolled if its steps, times its elements, are
// at most `most_unrolled`.
void expand_least(Function& function, int64_t most_unrolled);

// The `least` whose results a loop carries from number `i` on, if that is all that it does with
// them.
Op* carried_least(ForOp loop, size_t i, const Uses& uses);

// The least of all parts, which lie along the last dimension of these tiles.
Values least_of_parts(Builder& b, const Values& parts, int64_t dim);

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
