// The gradient of the loss by one value of a kernel.
//
// A dead lane may hold anything, and 0 times NaN is NaN. So an adjoint is not zeroed where a lane
// dies. It carries the conditions under which a lane counts, and those become masks only where
// lanes are added up, as they do in the forward pass.
#pragma once

#include "codegen/gradient/nest/nest.h"

namespace tile::gradient {

struct Condition {
  Value* value;  // A bool, or the count of live lanes along the one of `dims`.
  Ints dims;     // For each dimension of the value, that of the adjoint, or -1.
  // Of a `select`. The lanes that it excludes are not padding, so it may go once it is applied.
  bool is_choice = false;

  bool is_count() const { return value->dtype() != DType::Bool; }
  bool follows(int64_t dim) const { return contains(dims, dim); }
  bool is_only_along(int64_t dim) const;
  bool operator==(const Condition& other) const;
};
using Conditions = std::vector<Condition>;
using ConditionTest = std::function<bool(const Condition&)>;

// The terms of a conjunction, which is a scalar or has the adjoint's shape.
Conditions conditions_of(Value* test, bool is_choice = false);
// Those under which an access touches a lane.
Conditions conditions_of_access(const Op* access);
// For an adjoint whose dimension i was dims[i]. Those that follow any other are left out.
Conditions moved(const Conditions& conditions, const Ints& dims);
// Whether all of them hold: a scalar, or a tile of this shape.
Value* test_of(Builder& b, const Conditions& conditions, const Shape& shape);
// With 0 where one fails.
Value* zeroed(Builder& b, Value* tile, const Conditions& conditions);

// value * factor where the conditions hold, and else 0.
struct Adjoint {
  Value* value = nullptr;   // In any dtype of floats.
  Value* factor = nullptr;  // A scalar, or null for 1.
  Conditions live;

  Adjoint with(Value* other) const { return {other, factor, live}; }
  Adjoint where(const Conditions& more) const;
  Adjoint times(Builder& b, Value* scalar) const;

  // With the factor, in a dtype in which sums are kept. It is 0 where a condition that passes the
  // test fails.
  Value* plain(Builder& b, DType dtype, const ConditionTest& applies) const;
  Value* plain(Builder& b, DType dtype) const;
};

Adjoint sum_of(Builder& b, const Adjoint& first, const Adjoint& second, DType dtype);

// The adjoint of what was broadcast along `dim`, which the result does not have.
Adjoint summed_along(Builder& b, const Adjoint& adjoint, int64_t dim, DType dtype);
// For a value of this type, which is a scalar or has the adjoint's shape.
Adjoint summed_to(Builder& b, Adjoint adjoint, const Type& type);
// As an `arrange` with these dims.
Adjoint arranged(Builder& b, const Adjoint& adjoint, const Ints& dims, const Shape& shape);

// That of an `arrange`'s operand.
Adjoint summed_over_spread(Builder& b, const Op* arrange, Adjoint d);

}  // namespace tile::gradient
