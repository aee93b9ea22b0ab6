#pragma once

#include <array>
#include <span>
#include <vector>

#include "codegen/ir/scalar.h"

namespace tile {

struct Op;
struct Value;

// Straight-line scalar arithmetic that the host runs before a launch. Step i gives slot i.
struct ScalarProgram {
  using Slot = int;

  struct Step {
    OpKind kind;  // Param, Constant or an elementwise op.
    DType from;
    DType to;
    std::array<Slot, 3> operands{};
    Scalar immediate;  // The constant, or the number of the input.
  };

  std::vector<Step> steps;

  Slot input(int number, DType dtype);
  Slot constant(Scalar value, DType dtype);
  Slot apply(OpKind kind, DType to, std::span<const Slot> operands);

  // Adds the steps that compute `value`, for which is_host_scalar holds. Input i is params[i].
  Slot add(const Value* value, std::span<Op* const> params);

  // `slots` has room for every step.
  void run(std::span<const Scalar> inputs, std::span<Scalar> slots) const;
};

// Whether the value is scalar arithmetic on params and constants alone.
bool is_host_scalar(const Value* value);

}  // namespace tile
