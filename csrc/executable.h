#pragma once

#include <span>

#include "codegen/ir/scalar.h"

namespace tile {

// A compiled kernel. Several threads may launch it at once.
class Executable {
 public:
  virtual ~Executable() = default;

  // One scalar for each param, in its dtype; a pointer is its address.
  virtual void launch(std::span<const Scalar> arguments) const = 0;
};

}  // namespace tile
