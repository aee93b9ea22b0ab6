// Functions of f32 and f64 that the IR has no op for.
#pragma once

#include "codegen/trace/device/formula.h"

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
// erfcx.
Term scaled_complementary_error(Term x);
Term inverse_error(Term y);

// Of the standard normal distribution.
Term normal_probability(Term x);
Term log_normal_probability(Term x);
Term normal_quantile(Term p);

Term log_gamma(Term x);
Term digamma(Term x);
Term trigamma(Term x);

// The modified Bessel function of the first kind, of order 0 or 1; if `is_scaled`, times e^-|x|.
Term bessel_i(int order, Term x, bool is_scaled);

// The two results of frexp, both in the dtype of x.
Term binary_fraction(Term x);
Term binary_exponent(Term x);
// It also takes f16 and bf16.
Term next_after(Term x, Term towards);

}  // namespace tile::trace
