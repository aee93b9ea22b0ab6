// Reverse-mode differentiation of one kernel.
#pragma once

#include "codegen/analysis/dependence.h"
#include "codegen/gradient/nest/kernel.h"

namespace tile::gradient {

// What the program around a launch does with each buffer.
struct Surroundings {
  ValueSet varying;        // Before the launch.
  ValueSet with_gradient;  // After it.
  ValueSet rewritten;      // By a later step, or by the caller, who sees it as written.
};

// Readies a forward kernel: freezes its maxima, and has it store, in Saved buffers, whatever its
// backward pass cannot compute again, or not cheaply. `remove_saves` takes away those that no
// backward kernel reads.
void prepare(Kernel& kernel, bool may_save);
void remove_saves(Kernel& kernel, const Ints& kept);

// The backward kernel, in the loops of the forward one. The adjoint of a store is a load from the
// Gradient of its tensor. That of a load is a *sum*: a `store {adds}` or an `atomic` add there,
// whose value need not have the tensor's dtype. Throws UserError for what has no derivative.
Kernel reversed(const Kernel& prepared, const Surroundings& around);

inline bool is_sum(const Op* op) {
  return (op->is(OpKind::Store) && op->attributes.flag("adds")) ||
         (op->is(OpKind::Atomic) && op->attributes.text("combine") == "add");
}
// Of a value to the places of an access.
Op* add_like(Builder& b, const Op* access, Value* tensor, const Values& address, Value* value);

}  // namespace tile::gradient
