// Memory for a value of a kernel: an element for each of its lanes, in each trip of some loops.
//
// Where the value has a loop's axis, its tiles lie side by side. So a kernel that has other block
// sizes, or runs the loops in another order, finds each lane at the same address.
#pragma once

#include "codegen/gradient/nest/kernel.h"

namespace tile::gradient {

class Place {
 public:
  // Nothing if the host knows no limit to the trips of a loop. With `slots`, which is uniform, it
  // has room for so many values in each trip.
  static std::optional<Place> make(Kernel& kernel, const Value* value, const Ops& loops,
                                   Binding::Role role, Value* slots = nullptr);

  // The builder stands inside the loops.
  Op* store(Builder& b, Value* value, Value* slot = nullptr) const;
  Value* load(Builder& b, Value* slot = nullptr) const;

  Value* tensor() const { return tensor_; }

 private:
  Values address(Builder& b, Value* slot) const;

  Type type_;
  Ops by_trip_;  // The loops that have a dimension of their own.
  Ops by_lane_;  // For each dimension of the value, the loop that tiles it, or null.
  Ints dims_;
  Ints lanes_;
  Value* tensor_ = nullptr;
};

// Whether the value's tiles in the trips of a loop can lie side by side.
bool lies_along(const Value* value, Op* loop);

// A uniform i64 that an integer scalar never exceeds; null if there is none.
Value* upper_limit(Kernel& kernel, Value* scalar);

// A uniform number that the loop's trips never exceed; null if there is none. Its axis is pinned.
Value* most_trips(Kernel& kernel, ForOp loop);

}  // namespace tile::gradient
