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
};

}  // namespace tile
