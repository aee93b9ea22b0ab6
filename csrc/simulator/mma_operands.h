// The elements of a matrix instruction's operands, and where NVIDIA's find them. This follows the
// PTX ISA and shares nothing with the compiler's layouts, so that each checks the other.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "csrc/simulator/shim/tile_machine.h"

namespace tile::sim {

constexpr int kWarpgroupSize = 128;
constexpr int kWgmmaRows = 64;

constexpr int element_bytes(MmaInput input) {
  if (input == MmaInput::F16 || input == MmaInput::BF16) return 2;
  return input == MmaInput::TF32 || input == MmaInput::F32 ? 4 : 1;
}
// Of a wgmma.
constexpr int depth_of(MmaInput input) { return 32 / element_bytes(input); }
std::string_view name_of(MmaInput input);

// Reads `count` adjacent elements.
void widen(MmaInput input, const void* from, int count, float* to);

// Both operands are stored as [K][M or N]. `m` is a multiple of 4, and `n` of 8.
void multiply_add(const float* a, const float* b, float* sums, size_t m, size_t n, size_t depth);

struct Position {
  int row;
  int column;
};

// Of element `i` of a thread's accumulator.
constexpr Position accumulator_position(int thread, int i) {
  const int lane_id = thread % 32;
  return {16 * (thread / 32) + lane_id / 4 + 8 * (i / 2 % 2),
          8 * (i / 4) + 2 * (lane_id % 4) + i % 2};
}

// Of element `i` of a thread's four A registers.
constexpr Position a_position(MmaInput input, int thread, int i) {
  const int lane_id = thread % 32;
  const int packed = 4 / element_bytes(input);
  const int index = i / packed;
  return {16 * (thread / 32) + lane_id / 4 + 8 * (index % 2),
          packed * (4 * (index / 2) + lane_id % 4) + i % packed};
}

// An operand in shared memory, as its descriptor gives it: `extent` (M or N) by K elements.
class SharedOperand {
 public:
  SharedOperand(uint64_t descriptor, MmaInput input, bool is_mn_major, int extent);

  // Calls visit(address, mn, k) for each run of 16 bytes, with its first element's place.
  template <class Visit>
  void for_each_chunk(Visit visit) const {
    const int run = 16 / element_bytes(input_);
    for (int mn = 0; mn < extent_; mn += is_mn_major_ ? run : 1) {
      for (int k = 0; k < depth_of(input_); k += is_mn_major_ ? 1 : run) {
        visit(address_of(mn, k), mn, k);
      }
    }
  }

 private:
  int64_t address_of(int64_t mn, int64_t k) const;

  MmaInput input_;
  bool is_mn_major_;
  int extent_;
  int64_t start_;
  int64_t leading_bytes_;
  int64_t stride_bytes_;
  int64_t swizzle_bytes_;
};

}  // namespace tile::sim
