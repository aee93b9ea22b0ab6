// Signed integers wrap, as in PyTorch. In C++ their overflow is undefined, and NVRTC does take a
// product of positive numbers for positive. So such arithmetic is done unsigned, but for that of
// indices, whose constant parts could then not become the offsets of instructions.
#pragma once

#include <unordered_map>

#include "codegen/analysis/lane_values.h"
#include "codegen/gpu/lower/emitter.h"
#include "codegen/ir/rewrite.h"

namespace tile {

// An elementwise op on scalars, whose result wraps if it is a signed integer.
Expr apply_wrapping(Emitter& emit, OpKind kind, Exprs operands);

class Indices {
 public:
  explicit Indices(const Uses& uses) : uses_(uses) {}

  // Whether the op is integer arithmetic that cannot overflow, or only where nothing is accessed.
  bool has(const Op* op);

 private:
  bool only_addresses(const Value* value);

  const Uses& uses_;
  Integers integers_;
  LaneValues lanes_{integers_};
  std::unordered_map<const Value*, bool> only_addresses_;
};

}  // namespace tile
