#pragma once

#include <memory_resource>
#include <vector>

#include "csrc/runtime/plan.h"
#include "csrc/runtime/shim.h"
#include "csrc/stack_memory.h"

namespace tile {

// One call of a kernel: its arguments, and the state of the plan that serves it.
class Invocation {
 public:
  Invocation();

  // Borrows the tensor. Its inputs are its rank, dtype, device type, device index and address, then
  // its sizes and its strides.
  void add_tensor(AtenTensorHandle tensor);
  void add_number(Scalar number) { inputs_.push_back(number); }

  std::span<const Scalar> inputs() const { return inputs_; }

  // Checks every guard, and has no side effect.
  bool fits(const Plan& plan);

  // Runs the plan that last fitted, and gives its results.
  std::pmr::vector<OwnedTensor> replay(const Plan& plan);

  std::pmr::memory_resource* memory() { return &memory_; }

 private:
  struct Buffer {
    AtenTensorHandle tensor;  // Null once it is freed.
    int64_t address;
    OwnedTensor owner;  // Null for an argument.
  };

  void run(const Plan::Allocate& step);
  void run(const Plan::Call& step);
  void run(const Plan::Launch& step);
  void run(const Plan::Free& step);

  bool are_apart(std::span<const Plan::Range> ranges) const;

  std::pmr::vector<int64_t> values_of(const std::vector<Plan::Slot>& slots);
  OwnedTensor make_tensor(const Plan::Tensor& tensor);
  OwnedTensor make_tensor(const Plan::Number& number) const;
  StableIValue box_operand(const Plan::Operand& operand);

  StackMemory memory_;
  std::pmr::vector<Scalar> inputs_{&memory_};
  std::pmr::vector<Scalar> slots_{&memory_};
  std::pmr::vector<Buffer> buffers_{&memory_};
};

}  // namespace tile
