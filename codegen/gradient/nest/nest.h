// While a kernel is differentiated, its grid is a nest of {dealt} loops. One rule then serves the
// grid and the loops in it, and a loop can move from either to the other. The grid's loops have
// nothing between them, and all that stands before them is scalar. Until the grid is closed, a loop
// that is marked {reverse} takes its trips from the last to the first.
#pragma once

#include "codegen/ir/builder.h"

namespace tile::gradient {

using Ops = std::vector<Op*>;

void open_grid(Function& function);
void close_grid(Function& function);

inline bool is_grid_loop(const Op* op) { return op->attributes.flag("dealt"); }
inline int64_t axis_of(const Op* loop) { return loop->attributes.integer("axis", -1); }
// Whether it is the same in every program.
inline bool is_uniform(const Value* value) { return value->block()->parent == nullptr; }

// The outermost come first.
Ops loops_around(const Op* op);
Ops grid_loops(const Function& function);

// Before the first loop.
Builder top_of(const Function& function);
// Before the yield of an op's block.
inline Builder inside(const Op* op, size_t block = 0) {
  return Builder::before(op->body(block).last());
}

// A loop whose block is only a yield.
Op* open_loop(Builder& b, Value* begin, Value* end, Value* step, Attributes attributes = {});
// Gives a loop one more variable, which it yields unchanged, and returns its number.
size_t add_carried(Op* loop, Value* initial);

// How many lanes of its axis are live in a trip.
Value* live_lanes(Builder& b, ForOp loop);
// `end` stands for the loop's own, if it is given.
bool is_live_lanes(Value* count, ForOp loop, Value* end = nullptr);

// The dimension that has this axis, or -1.
int64_t dim_with(const Type& type, int64_t axis);
// The dimension along which an integer tile counts 0, 1, 2..., or -1.
int64_t counted_dim(const Value* index);
// Whether the lanes of a tile may differ along a dimension.
bool varies_along(const Value* tile, int64_t dim);
// For each dimension of a pick's tile, the one of its result that has the same lanes, or -1.
Ints kept_dims(const Op* pick);

// Of any shape.
Value* filled(Builder& b, const Type& type, double number);
// With its last two dimensions exchanged.
Value* transposed(Builder& b, Value* tile);
// `sum + term`, where the dots of the term do the adding.
Value* accumulated(Builder& b, Value* sum, Value* term);
// What sums of this dtype are kept in.
inline DType wide(DType dtype) { return dtype == DType::F64 ? DType::F64 : DType::F32; }

}  // namespace tile::gradient
