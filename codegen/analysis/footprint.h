#pragma once

#include <cstdint>
#include <optional>

#include "codegen/support/numbers.h"

namespace tile {

// Bounds how many different elements of a strided tensor some accesses reach: no more than they
// touch in all, than the box around them holds, or than lie between its first and last address.
class Footprint {
 public:
  Footprint(Ints sizes, Ints strides);

  // An access covers `count` indices of `dim` from `origin`, or any of them if that is unknown.
  void cover(int dim, std::optional<int64_t> origin, int64_t count);
  void touch(double elements) { touched_ += elements; }

  double touched() const { return touched_; }
  double distinct() const;

 private:
  Ints sizes_;
  Ints strides_;
  Ints begins_;
  Ints ends_;
  double touched_ = 0;
};

}  // namespace tile
