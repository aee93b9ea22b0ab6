#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "codegen/ir/scalar.h"

namespace tile {

struct MemoryRange {
  uintptr_t start = 0;
  size_t bytes = 0;
};

// The arguments of one among `count` merged launches.
inline std::span<const Scalar> row_of(std::span<const Scalar> arguments, size_t count, size_t row) {
  const size_t params = arguments.size() / count;
  return arguments.subspan(row * params, params);
}

// A compiled kernel. Several threads may launch it at once.
class Executable {
 public:
  virtual ~Executable() = default;

  // One scalar for each param, in its dtype; a pointer is its address.
  virtual void launch(std::span<const Scalar> arguments) const = 0;

  // The simulator reports any access outside the tensors' memory, if it is launched this way.
  virtual bool checks_bounds() const { return false; }
  virtual void launch_within(std::span<const Scalar> arguments,
                             std::span<const MemoryRange> /*tensors*/) const {
    launch(arguments);
  }

  // `count` launches that may run in any order, or at once. Their arguments follow each other.
  virtual void launch_merged(std::span<const Scalar> arguments, size_t count,
                             std::span<const MemoryRange> tensors) const {
    for (size_t i = 0; i < count; ++i) launch_within(row_of(arguments, count, i), tensors);
  }
};

}  // namespace tile
