// The derivatives of the pointwise functions, with PyTorch's values at kinks and ties.
#pragma once

#include "codegen/ir/formula.h"

namespace tile::gradient {

// All are in a dtype in which sums are kept.
struct Point {
  Expr g;     // The adjoint of the result.
  Exprs x;    // The operands.
  Expr y;     // The result.
  size_t by;  // The operand that is asked about.
};

// That operand's adjoint, in the shape of `g`. It has no value if the function is flat. Throws
// UserError if PyTorch has no derivative either.
Expr pull_back(const Op& op, const Point& at);

}  // namespace tile::gradient
