// One whole call: its arguments, what it assumes of them, and its steps. ops_program.def has the
// ops. For a kernel that doubles a vector of any length:
//
//   program @double {
//     %x, %address, %n, %stride = tensor_argument {...} : tensor<f32>, i64, i64, i64
//     guard %stride, i64(1)
//     %out = allocate %n, i64(1) {alias=1, device="cpu", dtype="float32"} : tensor<f32>
//     launch %n, %x, %out {kernel=0}
//     return %out
//   }
//   kernel @double { ... }
//
// A kernel sees the host's values only as its params. So what may be assumed of each is stated in
// one place, and the kernel can be compiled, tuned and cached apart from any one call.
#pragma once

#include "codegen/ir/ir.h"

namespace tile {

// How much speed a trace gives up to serve more calls. A bundle cannot trace again.
enum class Generality : uint8_t {
  Exact,
  AnySizeClass,  // The config is chosen for this call, and nothing guards its sizes.
  AnyAlignment,  // Nor are addresses, sizes or strides taken to be multiples of anything.
};

struct Program {
  std::string name;
  Attributes attributes;
  std::unique_ptr<Block> body = std::make_unique<Block>();  // It ends with a `return`.
  std::vector<Function> kernels;

  Generality generality() const;
  // The tensors and numbers that a call passes, in order.
  Values arguments() const;
  const Values& results() const { return body->last()->operands; }
  const Function& kernel_of(const Op* launch) const {
    return kernels.at(launch->attributes.integer("kernel"));
  }
};

// A copy without the kernels.
Program clone_host(const Program& program);
Program clone(const Program& program);

// Names the parts of what a `tensor_argument`, an `allocate` or a `view` gives.
struct Strided {
  Value* value;

  bool is_view() const { return value->op->is(OpKind::View); }
  // The argument or allocation whose memory this is.
  Value* buffer() const { return is_view() ? value->op->operand(0) : value; }
  // Null for an allocation, which is aligned and overlaps nothing.
  Value* buffer_address() const;
  // In elements, from the buffer's address. Null unless it is a view.
  Value* offset() const { return is_view() ? value->op->operand(1) : nullptr; }
  Values sizes() const;
  Values strides() const;
  const TorchDType& dtype() const;
  const std::string& device() const { return buffer()->op->attributes.text("device"); }
  bool is_detached() const { return is_view() && value->op->attributes.flag("detached"); }
};

inline bool is_tensor(const Value* value) { return value->type.kind == TypeKind::Tensor; }

inline bool is_argument(const Value* value) {
  return value->defined_by(OpKind::TensorArgument) || value->defined_by(OpKind::NumberArgument);
}

}  // namespace tile
