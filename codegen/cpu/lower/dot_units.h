// The three ways to multiply one block of a dot. Each reads operands that are packed in words.
//
//   None        A word is one element, of the result's dtype. Fused multiply-adds on vectors.
//   Avx512Bf16  A word is two bf16s, neighbours in depth. One instruction adds both products.
//   Amx         The same words, in registers of 16 rows of 16. One instruction multiplies two.
#pragma once

#include "codegen/cpu/lower/frame.h"
#include "codegen/machine/matrix_units.h"

namespace tile::cpu {

constexpr int64_t kCacheLine = 64;

// Whether the target has a unit for the dot's dtypes. Too small a tile still goes without.
bool takes_pairs(const Target& target, const Op* dot);

struct DotPlan {
  DotPlan(const Frame& frame, const Op* dot);

  DType word() const { return unit == MatrixUnit::None ? dtype : DType::U32; }
  int64_t per_word() const { return cpu_unit(unit).per_word; }
  int64_t least_depth() const { return cpu_unit(unit).least_depth; }
  // The words of depth that a block multiplies between two calls of `meanwhile`.
  int64_t step() const { return cpu_unit(unit).step; }
  int64_t panel() const { return vectors * width; }

  MatrixUnit unit = MatrixUnit::None;
  DType dtype;
  int64_t width;
  // The block of the result that stays in registers.
  int64_t rows = 1;
  int64_t vectors = 1;
  int64_t short_rows = 1;  // For the rows that are left over. It divides `rows` and the tile's.
  int64_t unrolled = 1;    // Words of depth in each trip of a full block. It divides the step.
};

// Rows in an array, `stride` elements apart.
struct Strip {
  Value* pointer = nullptr;
  int64_t stride = 0;
};

// to = from + left @ panel, for `height` rows. With no `from`, the sums start at 0.
struct BlockProduct {
  Strip left;
  Value* panel;
  Value* depth;  // In words.
  int64_t height;
  Value* from;  // Laid out like `to`.
  Strip to;
};

void multiply_block(Builder& b, const DotPlan& plan, const BlockProduct& block,
                    const std::function<void(Builder&, Value* step)>& meanwhile);

}  // namespace tile::cpu
