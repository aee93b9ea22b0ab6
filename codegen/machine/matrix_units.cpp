#include "codegen/machine/matrix_units.h"

#include <array>

namespace tile {
namespace {

using enum Owner;
using enum WarpUnit::Dim;
using Part = WarpUnit::Part;

constexpr std::array kMmaLeft{Part{Thread, Inner, 4}, Part{Thread, Outer, 8},
                              Part{Register, Outer, 2}, Part{Register, Inner, 2}};
constexpr std::array kMmaRight{Part{Thread, Inner, 4}, Part{Thread, Outer, 8},
                               Part{Register, Inner, 2}, Part{Register, Outer, 2}};
// MFMA is given its operands the other way round, so that its result lies like its left operand.
constexpr std::array kMfmaOperand{Part{Thread, Outer, 16}, Part{Thread, Inner, 4}};

}  // namespace

WarpUnit warp_unit(const Target& target) {
  switch (target.matrix_unit) {
    case MatrixUnit::MmaSync:
      return {.left = kMmaLeft, .right = kMmaRight, .result_run = 2, .has_ldmatrix = true};
    case MatrixUnit::Mfma: return {.left = kMfmaOperand, .right = kMfmaOperand, .result_run = 4};
    default: return {};
  }
}

CpuUnit cpu_unit(MatrixUnit unit) {
  switch (unit) {
    case MatrixUnit::Avx512Bf16: return {.per_word = 2, .step = 16, .speedup = 2};
    case MatrixUnit::Amx: return {.per_word = 2, .step = 16, .least_depth = kAmxSide, .speedup = 8};
    default: return {};
  }
}

}  // namespace tile
