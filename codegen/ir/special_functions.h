// Functions of f32 and f64 that the IR has no op for.
#pragma once

#include "codegen/ir/formula.h"

namespace tile {

// It also takes integers.
Expr sign_bit(Expr x);
Expr copy_sign(Expr size, Expr like);

Expr half_exp(Expr x);
Expr hyperbolic_sine(Expr x);
Expr area_sine(Expr x);
Expr area_cosine(Expr x);

// atan2.
Expr angle(Expr y, Expr x);
// Of a right triangle whose hypotenuse is 1.
Expr other_leg(Expr x);
Expr hypotenuse(Expr x, Expr y);

Expr complementary_error(Expr x);
// erfcx.
Expr scaled_complementary_error(Expr x);
Expr inverse_error(Expr y);

// Of the standard normal distribution.
Expr normal_probability(Expr x);
Expr log_normal_probability(Expr x);
Expr normal_quantile(Expr p);

Expr log_gamma(Expr x);
Expr digamma(Expr x);
Expr trigamma(Expr x);

// The modified Bessel function of the first kind, of order 0 or 1; if `is_scaled`, times e^-|x|.
Expr bessel_i(int order, Expr x, bool is_scaled);

// The two results of frexp, both in the dtype of x.
Expr binary_fraction(Expr x);
Expr binary_exponent(Expr x);
// It also takes f16 and bf16.
Expr next_after(Expr x, Expr towards);

}  // namespace tile
