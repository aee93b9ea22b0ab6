// The transposes and masks that stand between a tile and the dot that takes it. They commute with
// any elementwise function that keeps 0.
#pragma once

#include "codegen/analysis/dependence.h"
#include "codegen/ir/builder.h"

namespace tile {

inline bool is_view(const Op* op) {
  return op && (is_transpose(op) || (op->is(OpKind::Mask) && fill_of(op) == Scalar{}));
}

inline Value* beneath_views(Value* tile) {
  return is_view(tile->op) ? beneath_views(tile->op->operand(0)) : tile;
}

// Which dimension of that tile this one is.
inline int64_t dim_beneath_views(const Value* tile, int64_t dim) {
  const Op* op = tile->op;
  if (!is_view(op)) return dim;
  return dim_beneath_views(op->operand(0),
                           is_transpose(op) ? op->attributes.ints("dims")[dim] : dim);
}

// The same view of another tile, which may have another dtype.
inline Value* view_like(Builder& builder, const Op* view, Value* source) {
  Values operands = view->operands;
  operands[0] = source;
  return builder.value(view->kind, operands, view->result()->type.with(source->dtype()),
                       view->attributes);
}

// What `tile` is with `source` in place of what lies beneath its views.
inline Value* with_source(Value* tile, Value* source) {
  if (!is_view(tile->op)) return source;
  Builder builder = Builder::after(tile);
  return view_like(builder, tile->op, with_source(tile->op->operand(0), source));
}

}  // namespace tile
