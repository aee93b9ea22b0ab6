// A kernel whose grid is open, and what the host is to pass for each of its params.
#pragma once

#include "codegen/gradient/nest/nest.h"
#include "codegen/ir/access.h"

namespace tile::gradient {

struct Binding {
  enum Role : uint8_t {
    Forward,   // A number or a tensor of the forward program.
    Gradient,  // That of such a tensor.
    Given,     // The gradient that the caller gives for a result.
    Saved,     // A buffer that the forward pass fills for the backward pass.
    Scratch,   // One that serves the kernels made from one launch.
  };
  Role role = Forward;
  Value* host = nullptr;  // In the forward program.
  int64_t number = 0;     // Tells apart the buffers of the other roles.
  // Of the program that the kernel goes into, for a number that has no other source.
  Value* direct = nullptr;

  bool operator==(const Binding&) const = default;
};

struct Kernel {
  Function function;
  std::vector<Binding> bindings;
  Ints block_sizes;          // Of each axis, in the forward pass.
  int64_t first_unused = 0;  // No new buffer gets a lower number.

  Builder top() const { return top_of(function); }
  // Of a param, or of a tensor's.
  const Binding& binding_of(const Value* value) const;
  bool accesses(const Op* op, Binding::Role role) const {
    return is_access(op) && binding_of(op->operand(0)).role == role;
  }
  int64_t lanes(Dim dim) const { return dim.is_axis() ? block_sizes.at(dim.axis) : 1; }

  Value* add_param(Type type, Binding binding, Attributes facts = {});
  Value* add_tensor(DType dtype, const Values& sizes, const Values& strides, Binding binding,
                    const std::string& name, int64_t alias);
  // A buffer of its own, with aligned rows. The sizes are uniform.
  Value* add_buffer(DType dtype, const Values& sizes, Binding binding, const std::string& name);
  // Whose block size a config chooses.
  Dim add_axis(const std::string& name, int64_t hint);
  // Has an axis keep the block size of the forward pass, and gives that.
  int64_t pin(int64_t axis);
  int64_t unused_number(Binding::Role role) const;
};

Kernel clone(const Kernel& kernel);

// A load or a gather of the places that a write has, and the reverse. The operands of the access
// are taken as they are.
Value* read_like(Builder& b, const Op* access, Value* tensor, const Values& address);
Op* write_like(Builder& b, const Op* access, Value* tensor, const Values& address, Value* value);
// Its operands after the tensor and the value.
Values address_of(const Op* access);
// What it reads or writes.
inline Value* value_of_access(const Op* op) {
  return op->is(OpKind::Load, OpKind::Gather) ? op->result() : op->operand(1);
}

}  // namespace tile::gradient
