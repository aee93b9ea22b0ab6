// A launch plan: a program's host code, in the form that is quickest to replay.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "codegen/ir/scalar_program.h"
#include "csrc/executable.h"

namespace tile {

// Buffers are numbered: first the tensor arguments, then the allocations. Dtypes and device types
// are PyTorch's codes.
struct Plan {
  using Slot = ScalarProgram::Slot;

  // That an input or a slot has this value.
  struct Guard {
    int index = 0;
    Scalar value;
  };

  struct Geometry {
    std::vector<Slot> sizes;
    std::vector<Slot> strides;
    Slot offset = 0;  // In elements.
  };

  // A buffer as it is, or a view of it.
  struct Tensor {
    int buffer = 0;
    std::optional<Geometry> view;
  };

  struct Allocate {
    std::vector<Slot> sizes;
    std::vector<Slot> strides;
    int32_t dtype = 0;
    int32_t device_type = 0;
    int32_t device_index = -1;
  };

  // A number that an ATen operator takes as a CPU tensor of rank 0.
  struct Number {
    Slot slot = 0;
    DType dtype = DType::F64;  // Bool, I64, F32 or F64.
  };

  struct Operand {
    std::variant<std::monostate, Tensor, Number, int64_t, Ints> value;
    bool is_optional = false;
  };

  // An ATen operator that writes into an operand and returns it, so every layout is the plan's own.
  struct Call {
    std::string name;
    std::string overload;
    std::vector<Operand> operands;
  };

  // A slot's value, plus the address of a buffer unless that is -1.
  struct Argument {
    Slot slot = 0;
    int buffer = -1;
  };

  struct Launch {
    std::shared_ptr<const Executable> executable;
    std::vector<Argument> arguments;
    size_t count = 1;  // Of the launches that are merged in it, whose arguments follow each other.
  };

  // Gives an allocation back before the call ends, so that a later one can take its memory.
  struct Free {
    int buffer = 0;
  };

  // A range of addresses. It must not overlap one with another alias number, if either is written.
  struct Range {
    Slot begin = 0;
    Slot end = 0;
    int alias = 0;
    bool is_written = false;
  };

  int tag = 0;  // Tells the caller which plan ran.
  size_t input_count = 0;
  std::vector<Guard> input_guards;  // These refuse most calls before the program runs.
  ScalarProgram program;
  std::vector<Guard> guards;
  std::vector<Range> ranges;
  std::vector<std::variant<Allocate, Call, Launch, Free>> steps;
  std::vector<Tensor> results;   // Of allocations only.
  std::string outline;           // Where an operator returns them; see boxing.h.
  std::string nondeterministic;  // Names a launch whose result may vary, if there is one.
};

// Null if all hold. A guard on a value that is not there is broken.
inline const Plan::Guard* first_broken(std::span<const Plan::Guard> guards,
                                       std::span<const Scalar> values) {
  for (const Plan::Guard& guard : guards) {
    if (guard.index >= std::ssize(values) || values[guard.index] != guard.value) return &guard;
  }
  return nullptr;
}

}  // namespace tile
