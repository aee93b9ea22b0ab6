#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "codegen/gpu/kernel.h"

namespace tile::sim {

constexpr int kMaxRank = 5;
using Coordinates = std::array<int64_t, kMaxRank>;

// The simulator's encoding of the kernel's opaque TensorMap. Dimensions past the rank have size 1.
struct alignas(64) TensorMap {
  static constexpr uint32_t kMark = 0x7E450A3A;

  std::byte* start = nullptr;
  Coordinates sizes{1, 1, 1, 1, 1};
  Coordinates strides{};  // In bytes.
  std::array<int16_t, kMaxRank> box{1, 1, 1, 1, 1};
  int16_t rank = 0;
  int16_t swizzle_bytes = 0;
  bool is_empty = false;
  bool holds_floats = false;
  uint32_t mark = kMark;

  int64_t row_bytes() const { return box[0] * strides[0]; }
  int64_t box_bytes() const { return row_bytes() * box[1] * box[2] * box[3] * box[4]; }
};
static_assert(sizeof(TensorMap) == 128);

// Holds the map to the rules of cuTensorMapEncodeTiled. `slots` are the host program's results.
TensorMap encode(const TensorMapSpec& spec, std::span<const Scalar> arguments,
                 std::span<const Scalar> slots);

}  // namespace tile::sim
