// Decides how each sum of a backward kernel reaches its gradient, from what its address tells.
//
//   The address tells each program of the grid    It is stored, or loaded, added to and stored.
//   It ignores the others                          Those loops are cut into a few parts. Each part
//   has
//                                                  a copy of the gradient, and a later kernel adds
//                                                  them.
//   Neither                                        Atomics. Under deterministic algorithms, one
//   program
//                                                  runs all the trips that might meet.
//
// Before that, a sum is carried in registers through the loops that its address ignores.
#pragma once

#include "codegen/gradient/sums/policy.h"

namespace tile::gradient {

// How the sums of one kernel write one Gradient buffer.
struct Writes {
  const Value* buffer;
  Ops sums;
  bool overlaps = false;  // Elements of a tensor that they write may be one.
  bool is_atomic = false;
  bool is_repeated = false;  // One sum may reach an element several times.
  bool are_apart = false;    // No element is reached twice, by any of them.
  bool first_spans =
      false;  // The first, or all that are apart, reach the whole tensor before any other does.
};

struct PlannedSums {
  std::vector<Writes> writes;
  std::vector<Kernel> later;  // They add up the parts, and their sums are still to be planned.
};

PlannedSums plan_sums(Kernel& kernel, const Policy& policy);

// Replaces each sum by plain accesses or an atomic. The Gradient tensors have their final dtypes.
// If `is_new`, what the buffer holds is to be overwritten where that is possible.
void write_sums(const Writes& writes, bool is_new);

}  // namespace tile::gradient
