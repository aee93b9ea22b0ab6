// Which part of each tensor a program has in the TPU's vector memory: Pallas's block specs.
#pragma once

#include <optional>
#include <unordered_map>

#include "codegen/analysis/integers.h"

namespace tile::pallas {

// The last two dimensions of a block are whole registers of this shape.
inline constexpr int64_t kSublanes = 8;
inline constexpr int64_t kLanes = 128;

// Values that do not fit in registers are kept beside the blocks: about so many of the largest.
inline constexpr int64_t kLiveTiles = 3;

// What a window holds of one dimension.
struct WindowDim {
  // Programs hold block number `index` of this many elements. With 0, each holds them all,
  int64_t block = 0;
  Affine index;
  // padded to a length that is a multiple of one number, and no less than another.
  int64_t multiple = 1;
  int64_t least = 1;
  bool is_inside = true;  // Whether the block provably begins within the tensor.
};

struct Window {
  Value* tensor = nullptr;
  std::vector<WindowDim> dims;
  // Where the array gains a dimension of size 1, so that others escape the registers' shape.
  std::optional<int64_t> unit;
  bool is_written = false;
  bool is_overwritten = false;  // Its old contents do not matter.
  // If it is written: programs that differ in one of so many first indices have different blocks.
  int64_t owners = 0;
};

// How a load or store finds its place along one dimension of a window.
enum class Reach : uint8_t {
  Aligned,  // It lies within the window, and the hardware can begin there.
  Shifted,  // It may begin anywhere, even outside.
};

struct Placement {
  size_t window = 0;
  std::vector<Reach> reaches;
};

struct Windows {
  std::vector<Window> all;
  std::unordered_map<const Op*, Placement> placements;
};

// Takes straightened boxes, and makes their origins count from the start of their blocks.
Windows assign_windows(Function& function);

}  // namespace tile::pallas
