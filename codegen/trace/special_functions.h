// Functions of f32 and f64 that the IR has no op for.
#pragma once

#include "codegen/trace/formula.h"

namespace tile::trace {

// It also takes integers.
Term sign_bit(Term x);
Term copy_sign(Term size, Term like);

Term half_exp(Term x);
Term hyperbolic_sine(Term x);
Term area_sine(Term x);
Term area_cosine(Term x);

// atan2.
Term angle(Term y, Term x);
// Of a right triangle whose hypotenuse is 1.
Term other_leg(Term x);
Term hypotenuse(Term x, Term y);

Term complementary_error(Term x);
Term inverse_error(Term y);

}  // namespace tile::trace
