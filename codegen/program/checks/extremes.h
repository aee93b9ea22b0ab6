// The greatest value of a sum over all the trips and lanes that lie inside a place.
//
// This is Fourier-Motzkin elimination: the latest term that is unknown at the place gives way to
// its bounds, until only known terms are left. For the lanes of `for t in hl.tile(n)`,
//
//   64 g + lane   <=   64 g + min(n - 64 g, 64) - 1   <=   n - 1
//
// A bound is enough to prove an access safe. To refuse one, or to check it ahead of its loop, some
// lane must really reach the bound. One does if each term moves one way with each counter, all of
// them want the same end of it, and each condition only narrows the range of a counter.
#pragma once

#include "codegen/program/checks/lane_model.h"

namespace tile::checks {

struct Extreme {
  Affine bound;
  Value* is_attained;  // Provided that the access is reached.
};

// Empty if the sum has no bound there.
std::optional<Extreme> greatest(LaneModel& model, const Place& place, const Affine& sum);

// What the place knows of whether any lane does the access. If it is false, none does.
Value* is_reached(LaneModel& model, const Place& place);

}  // namespace tile::checks
