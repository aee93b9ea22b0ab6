// A maximum that only keeps exponentials in range has no gradient. In `exp(x - m) / sum(exp(x -
// m))` any other m gives the same, and so it does in `m + log(sum(exp(x - m)))`. To prove that, m
// is shifted by an unknown d, and each later value is found to be the same, greater by a multiple
// of d, or scaled by a power of exp2(d). If all that is stored is the same, m is *frozen*.
//
// The sums of an online softmax are scaled as their maximum is shifted. Once that is frozen, they
// are plain sums of terms that each know the final maximum, so their trips are independent.
#pragma once

#include "codegen/analysis/accumulation.h"

namespace tile::gradient {

// Puts a {frozen} `detach` after each such maximum, and marks the loop of an online one {frozen}.
void freeze_peaks(Function& function);

// An exponential in a frozen loop, whose argument grows by `rate` times a shift of the maximum.
struct ShiftedExponential {
  Op* op;
  Rate rate;
  Ints dims;  // For each of its dimensions, that of the maximum, or -1.
};
// Nothing if some exponential follows the maximum in another way.
std::optional<std::vector<ShiftedExponential>> shifted_exponentials(ForOp loop,
                                                                    const Accumulator& peak);

// Whether it is made of exponentials and constants by sums and products alone.
bool is_never_negative(const Value* value);

bool have_same_factors(const Rate& a, const Rate& b);

}  // namespace tile::gradient
