// Adds steps to a new program that stands on the numbers and buffers of the forward one.
#pragma once

#include "codegen/gradient/nest/kernel.h"
#include "codegen/trace/host/tracer.h"

namespace tile::gradient {

class Launcher {
 public:
  explicit Launcher(host::HostTracer& tracer) : tracer_(tracer), host_(tracer.builder()) {}

  // Says what stands for an input or a buffer of the forward program.
  void set(const Value* old, const host::Symbol& number) { map_.set(old, number.value_in(host_)); }
  void set(const Value* old, const host::Tensor& tensor) { map_.set(old, tensor.value); }

  host::Symbol number(Value* old);
  host::Symbols numbers(const Values& old) {
    return mapped(old, [&](Value* x) { return number(x); });
  }
  host::Tensor tensor(Value* old) { return view_of(old, {{map_(Strided{old}.buffer())}, &host_}); }
  host::Operand operand(Value* old) {
    return is_tensor(old) ? host::Operand(tensor(old)) : number(old);
  }
  // What `old` is of its buffer, of one that is laid out as that is.
  host::Tensor view_of(Value* old, const host::Tensor& buffer);

  host::Tensor allocate(const host::Symbols& sizes, const host::Symbols& strides, DType dtype,
                        const std::string& device);
  // With the sizes and strides of a tensor of the forward program.
  host::Tensor allocate_like(Value* old);
  // `tensor` itself if it has these strides, else a copy that does.
  host::Tensor with_strides(const host::Tensor& tensor, const host::Symbols& strides);
  // A copy of a buffer as it is now.
  host::Tensor snapshot(Value* buffer);
  void copy(const host::Tensor& to, const host::Tensor& from);
  void zero(const host::Tensor& tensor);
  void repeat_call(const Op* aten);

  // What a uniform integer of a kernel will be.
  host::Symbol on_host(const Kernel& kernel, const Value* integer);
  // For a Saved or Scratch tensor of a kernel.
  host::Tensor allocate_for(const Kernel& kernel, const Value* tensor, const std::string& device);

  // Gives a tensor of a kernel other strides, where they differ.
  void restride(Kernel& kernel, Value* tensor, const host::Symbols& strides);

  // The function gives the host's tensor for each one that the kernel uses.
  using Tensors = std::function<host::Tensor(const Binding&)>;
  void launch(Kernel kernel, const Tensors& tensors);

 private:
  host::Symbol number(const Binding& binding) {
    return binding.direct ? host::Symbol(host_, binding.direct) : number(binding.host);
  }

  host::HostTracer& tracer_;
  host::HostBuilder& host_;
  ValueMap map_;
};

// The tensors that a kernel accesses, in the order of its params.
Values used_tensors(const Kernel& kernel);

// Whether two of its elements may be one, and whether they fill a range of memory.
bool overlaps_itself(const host::Symbols& sizes, const host::Symbols& strides);
bool is_dense(const host::Symbols& sizes, const host::Symbols& strides);

}  // namespace tile::gradient
