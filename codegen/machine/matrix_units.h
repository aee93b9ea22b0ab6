// The matrix units, as the passes and the cost models see them. A new one gets a name in
// MatrixUnit, which the targets that have it set, and a row here.
//
//   Run by       Row       Its instructions are in
//   a warp       WarpUnit  `warp_dot` in print/c_family/prelude, and csrc/simulator/warp_dot.cpp
//   a CPU core   CpuUnit   cpu/lower/dot_units.cpp, and cpu/llvm/matrix_units.cpp
//
// wgmma is the only unit that a warpgroup runs, so it has constants in place of a row. It is chosen
// in gpu/schedule/dots/select_units.cpp, and issued in gpu/lower/dots.cpp.
#pragma once

#include <span>

#include "codegen/ir/layout.h"
#include "codegen/machine/target.h"

namespace tile {

// A warpgroup computes these rows of a dot with each wgmma, up to these columns, and these bytes of
// K.
constexpr int64_t kWarpgroupThreads = 128;
constexpr int64_t kWgmmaRows = 64;
constexpr int64_t kMostWgmmaColumns = 256;
constexpr int64_t kWgmmaDepthBytes = 32;
// It adds up fp8 products with about 14 bits.
constexpr int64_t kLongestFloat8Sum = 128;

// Besides tf32.
constexpr bool wgmma_takes(DType input) {
  using enum DType;
  return input == F16 || input == BF16 || input == F8E4M3 || input == F8E5M2 || input == I8;
}

// A warp's unit computes a piece of a dot with this many rows and columns.
constexpr int64_t kPieceSide = 16;

struct WarpUnit {
  enum Dim : uint8_t { Outer, Inner };  // Of an operand, the inner one is K.
  struct Part {
    Owner owner;
    Dim dim;
    int64_t size;
  };
  using Fragment = std::span<const Part>;

  // How a warp holds an operand. Each thread has a run of neighbours along K, and these are the
  // digits above that, least significant first. A result lies like a left operand.
  Fragment left;
  Fragment right;
  int64_t result_run = 0;
  // ldmatrix reads rows of 16 bytes for a whole warp, and can transpose 16-bit elements.
  bool has_ldmatrix = false;
};

WarpUnit warp_unit(const Target& target);

// An AMX tile register holds this many rows of as many words.
constexpr int64_t kAmxSide = 16;

// A CPU reads the operands of a dot in words of one element, or of two bf16s.
struct CpuUnit {
  int64_t per_word = 1;
  int64_t step = 32;        // Words of depth between two prefetches.
  int64_t least_depth = 1;  // In words. Zeros fill the depth up to a multiple of it.
  double speedup = 1;       // Over fused multiply-adds.
};

CpuUnit cpu_unit(MatrixUnit unit);

}  // namespace tile
