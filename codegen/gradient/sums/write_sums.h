#pragma once

#include "codegen/gradient/nest/nest.h"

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

// Replaces the exchange by which a store's adjoint takes its gradient by plain accesses, for a
// program that has those places to itself.
void claim_in_order(Op* claim);

// Replaces each sum by plain accesses or an atomic. The Gradient tensors have their final dtypes.
// If `is_new`, what the buffer holds is to be overwritten where that is possible.
void write_sums(const Writes& writes, bool is_new);

}  // namespace tile::gradient
