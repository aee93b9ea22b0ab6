// Layouts that are made from the digits of another, so that few elements change threads.
#pragma once

#include <functional>
#include <optional>

#include "codegen/ir/type.h"
#include "codegen/support/numbers.h"

namespace tile {

// A step of so many lanes along a dimension. It names the digit that counts such steps.
struct LaneStep {
  int64_t dim;
  int64_t lanes;
  bool operator==(const LaneStep&) const = default;
};

using StepMap = std::function<std::optional<LaneStep>(LaneStep)>;

// The layout for `shape` in which each digit of `layout` counts the step that `image` gives for its
// own. Registers fill the gaps. Threads whose digit has no image hold copies, except that those
// below `busy` take over a digit from the registers.
Layout regrouped(const Layout& layout, const Shape& shape, const StepMap& image, int64_t busy);

// With each of these digits in the registers, if another can go to its threads instead.
Layout with_registers_for(const Layout& layout, const std::vector<LaneStep>& steps);

// For the result of a `deal`. Threads go to `dim` as far as it has room.
Layout dealt_layout(const Layout& layout, int64_t dim, int64_t hands);

}  // namespace tile
