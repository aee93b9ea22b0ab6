// The steps of lower_for_cpu, in order. Each is in a file of its own name.
#pragma once

#include "codegen/config/config.h"
#include "codegen/ir/ir.h"
#include "codegen/machine/target.h"

namespace tile::cpu {

// Transposes each tall dot that may have only a few live columns, and the tiles that it meets.
void transpose_narrow_dots(Function& function);

// Turns each dot with few rows or one column into a sum of products, since packing an operand that
// is hardly reused gains nothing. Makes each tile that a loop yields a result of the loop's own
// block, and the condition of each assert a scalar.
void prepare(Function& function);

// Turns tiles into loops over vectors.
void lower_tiles(Function& function, const Config& config, const Target& target);

// Rewrites the elementwise ops that no machine has into those that all do. What remains:
//   floats    add sub mul fma div neg abs floor ceil trunc round sqrt
//   integers  add sub mul neg abs min max and or xor not shl shr; div and rem that cannot trap
//   bools     and or xor not
//   any       comparisons, select, bitcast; casts, which from a narrow float go only f16 <-> f32
void expand_ops(Function& function);

// Places each `array` in the thread's scratch memory. Arrays that are never live together overlap.
void assign_scratch(Function& function);

}  // namespace tile::cpu
