#pragma once

#include <array>
#include <functional>
#include <span>
#include <unordered_map>
#include <vector>

#include "codegen/ir/scalar.h"

namespace tile {

struct Op;
struct Value;

// Straight-line scalar arithmetic that the host runs before a launch. Step i gives slot i.
struct ScalarProgram {
  using Slot = int;
  using Slots = std::unordered_map<const Value*, Slot>;

  struct Step {
    OpKind kind;  // Param, Constant or an elementwise op.
    DType from;
    DType to;
    std::array<Slot, 3> operands{};
    Scalar immediate;  // The constant, or the number of the input.
    bool operator==(const Step&) const = default;
  };

  std::vector<Step> steps;

  Slot input(int number, DType dtype);
  Slot constant(Scalar value, DType dtype);
  Slot apply(OpKind kind, DType to, std::span<const Slot> operands);

  // Adds the steps that compute `value`, for which is_host_scalar holds. Input i is params[i].
  Slot add(const Value* value, std::span<Op* const> params);
  // The same, where `slots` keeps the values that are added, and `number_of` numbers an input.
  Slot add(const Value* value, Slots& slots, const std::function<int(const Value*)>& number_of);

  // `slots` has room for every step.
  void run(std::span<const Scalar> inputs, std::span<Scalar> slots) const;
};

// Whether the value is scalar arithmetic on params and constants alone.
bool is_host_scalar(const Value* value);

}  // namespace tile
