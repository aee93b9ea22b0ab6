#pragma once

#include <cstdint>
#include <vector>

namespace tile {

enum class Owner : uint8_t { Register, Thread };

// One digit of a coordinate. Its value is (id / stride) % size, where id numbers the registers of
// one thread, or the threads that share the tile.
struct Digit {
  Owner owner;
  int64_t size;
  int64_t stride;
  bool operator==(const Digit&) const = default;
};

// Which thread and register hold each element of a tile. A coordinate is a mixed-radix number,
// least significant digit first, so no size need be a power of two. The 176 columns of a
// tensor-core accumulator are `r2*1 t4*1 r22*4`: 2 registers, then 4 threads, then 22 registers.
// Threads that differ only in digits that no dimension uses hold copies.
struct Layout {
  std::vector<std::vector<Digit>> dims;

  bool empty() const { return dims.empty(); }
  bool operator==(const Layout&) const = default;
};

}  // namespace tile
