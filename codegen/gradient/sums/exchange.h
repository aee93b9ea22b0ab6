// A sum of dots belongs in registers. For that the loops which its address follows must stand
// outside those that it is summed over. For `c[m, n] = sum over k of a[m, k] @ b[k, n]`, the
// backward loops are m, n, k. The gradient of `a` needs m, k, n, and that of `b` needs n, k, m. So
// each such sum gets a kernel of its own with the loops in its order, and what the outer loops
// computed for it is stored by the kernel that stays behind.
//
// Where an inner loop's range grows with the outer loop, as in causal attention, the inner loop
// gets the whole range, and the outer one the trips that overlap each of its tiles.
#pragma once

#include "codegen/gradient/sums/policy.h"

namespace tile::gradient {

// In the order in which they must run.
std::vector<Kernel> exchange_loops(Kernel kernel, const Policy& policy);

}  // namespace tile::gradient
