// Which trips and lanes of a kernel have elements of a tensor to themselves.
#pragma once

#include "codegen/gradient/nest/kernel.h"

namespace tile::gradient {

// The origin or the index along each dimension of the tensor.
Values indices_of(Op* access);

// What can be told from an element's indices alone, by one who knows the trips of `given`.
struct Ownership {
  Ops loops;   // The trip of each of these, and of those that were given.
  Ints lanes;  // The lane along each of these dimensions.

  bool has_all(const Ops& others) const;
};

// Of one access, or of the elements that any of several touch. Those are of one tensor, and the
// loops stand around all of them.
Ownership ownership_of(const Ops& accesses, const Ops& given);

// The dimensions along which two lanes may meet at one element.
Ints colliding_dims(Op* access);

// Whether one program touches no element twice by it.
bool never_repeats(Op* access);

// Whether any of the values, or a bound of the loops that make them, follows from the loop's index.
bool follow(const Values& values, Op* loop);
inline bool follows(Op* access, Op* loop) { return follow(indices_of(access), loop); }

// The range that a loop had before it was cut into parts.
using WholeRange = std::function<std::pair<Value*, Value*>(ForOp)>;
// Whether, in the trips of the loops that they follow, they reach every element and no other place.
// `are_same` compares two uniform integers.
bool span_tensor(const Ops& accesses, const WholeRange& range,
                 const std::function<bool(Value*, Value*)>& are_same);

}  // namespace tile::gradient
