// The adjoint of a dot's operand comes out transposed as often as not. A matrix unit is at its best
// where a dot's result, as it lies, is stored or is the left operand of the next.
#pragma once

#include "codegen/gradient/nest/nest.h"

namespace tile::gradient {

// The dots of which a sum's term is the total, with any factors and masks. None if it is no such
// total.
Ops dots_of_term(const Value* term);

// Has the dots of each sum give its term with no transpose.
void untranspose_sums(Function& function);

// Computes the transpose of a dot's left operand from the transposes of the dots that it comes
// from.
void lift_transposes(Function& function);

}  // namespace tile::gradient
