#pragma once

#include <optional>

#include "codegen/ir/ir.h"

namespace tile {

// How a box is reached. One that does not allow the chosen way takes pointers.
enum class Indexing : uint8_t { Pointer = 1, BlockPointer, Descriptor };

// The choices that turn one trace into one binary. What is empty or 0 is the compiler's to pick.
struct Config {
  Ints block_sizes;      // By an axis's {slot}.
  Ints reduction_loops;  // By an axis's {reduction_slot}: a chunk length, or kWhole.
  Ints loop_order;       // The grid's dimensions, fastest first.
  int64_t l2_grouping = 0;
  int64_t num_warps = 0;  // That compute; a producer comes on top.
  int64_t num_stages = 0;
  std::optional<bool> persistent;
  std::optional<bool> lag;        // Delay a dependent dot by one iteration.
  std::optional<bool> ping_pong;  // Warpgroups issue their dots in turn. The user's `turns`.
  int64_t multicast = 0;          // Neighbouring programs that load a common operand once.
  int64_t loop_splits = 0;        // Blocks that share the steps of one program's accumulating loop.

  // For Triton.
  int64_t indexing = 0;  // An Indexing.
  int64_t waves_per_eu = 0;
  int64_t matrix_instr_nonkdim = 0;

  static constexpr int64_t kWhole = -1;
  bool operator==(const Config&) const = default;
};

}  // namespace tile
