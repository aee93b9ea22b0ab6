// Decides how each sum of a backward kernel reaches its gradient, from what its address tells.
//
// - If it tells each program of the grid, the sum is stored, or loaded, added to and stored.
// - If it ignores the others, those loops are cut into a few parts. Each part has a copy of the
//   gradient, and a later kernel adds them.
// - Else it is an atomic. Under deterministic algorithms, one program runs all the trips that might
//   meet.
//
// Before that, a sum is carried in registers through the loops that its address ignores.
#pragma once

#include "codegen/gradient/sums/policy.h"
#include "codegen/gradient/sums/write_sums.h"

namespace tile::gradient {

struct PlannedSums {
  std::vector<Writes> writes;
  std::vector<Kernel> later;  // They add up the parts, and their sums are still to be planned.
};

PlannedSums plan_sums(Kernel& kernel, const Policy& policy);

}  // namespace tile::gradient
