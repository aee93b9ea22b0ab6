// Which dots warpgroups take, and how many share them. The passes and the cost model must agree.
#pragma once

#include <span>

#include "codegen/ir/ir.h"

namespace tile {

// ptxas must fit each instruction into the 128 registers that their threads start with.
constexpr int64_t kMostColumnsOfThreeWarpgroups = 192;

// Whether a warpgroup adds up products of this dtype too coarsely to go on from an accumulator.
// Each step's product is then added outside the unit, and needs registers of its own.
inline bool sums_coarsely(DType input, const Function& function) {
  return is_float8(input) && !function.attributes.flag("fast_math");
}

// The result of a dot, in lanes.
struct DotResult {
  const Op* dot;
  int64_t rows;
  int64_t columns;
  int64_t copies = 1;  // Of it in registers.
};

// The most warpgroups that split every dot evenly. A `num_warps` above 0 lowers that, unless the
// accumulators would then outgrow the registers. Warpgroups split columns only to spare registers,
// or beside a dot that has rows for them all.
int64_t choose_warpgroups(std::span<const DotResult> results, int64_t num_warps);

}  // namespace tile
