// What the values of a function in tile IR have become in the low IR.
#pragma once

#include "codegen/cpu/lower/extents.h"
#include "codegen/cpu/lower/fusion.h"
#include "codegen/cpu/lower/vectors.h"
#include "codegen/ir/access.h"
#include "codegen/machine/target.h"

namespace tile::cpu {

// A tile's lanes in memory: a box of a tensor, or an array. Only the first `counts` may be touched.
struct View {
  Value* pointer = nullptr;
  Shape shape;
  Values strides;
  Values counts;
  Value* is_enabled = nullptr;  // A scalar mask, if any.
  Value* advance = nullptr;     // Elements to the same box in the next trip or program, if known.

  Value* offset_of(Builder& b, const Values& coordinates) const;
  // The dimension for vectors to run along: a contiguous one if any. -1 for a scalar.
  int fastest_dim() const;
};

class Frame {
 public:
  Frame(const Function& function, const Target& target)
      : target(target), extents(function), fusion(function) {}

  // The lanes of the vectors that run along a dimension of this size. It is the same for all
  // dtypes.
  int64_t width_for(int64_t size) const {
    return std::min(target.vector_bytes / 4, next_power_of_two(size));
  }

  void set_scalar(const Value* value, Value* low) { scalars_[value] = low; }
  // The scalar, or pointer. Arithmetic that has not been lowered yet is computed here.
  Value* scalar(Builder& b, const Value* value) const;
  Value* index_of(Builder& b, const Value* value) const {
    return b.cast(scalar(b, value), DType::I64);
  }
  // A count of lanes, as an index from 0 to `size`. Null gives `size`.
  Value* count(Builder& b, const Value* value, int64_t size) const;
  // The lanes of the tile that are needed, by dimension.
  Values needed(Builder& b, const Value* tile) const;

  // Where a tile that is not fused is kept, or where a fused load reads.
  const View& view(const Value* tile) const { return views_.at(tile); }
  void set_view(const Value* tile, View view) { views_[tile] = std::move(view); }
  View box(Builder& b, BoxAccess access) const;
  // A row-major array whose rows are whole vectors.
  View allocate(Builder& b, const Type& type) const;

  const Target& target;
  const Extents extents;
  const Fusion fusion;
  const Op* current = nullptr;  // The op being lowered.
  // Of the grid: the one that the next program has 1 more of.
  const Value* fastest_index = nullptr;

 private:
  Value* advance_of(Builder& b, BoxAccess access) const;

  std::unordered_map<const Value*, Value*> scalars_;
  std::unordered_map<const Value*, View> views_;
};

// The elementwise `op`, on other operands.
Value* apply_like(Builder& b, const Op* op, const Values& operands);

}  // namespace tile::cpu
