// Once tiles have layouts, these rules make no tile of a new type.
#include <algorithm>

#include "codegen/ir/access.h"
#include "codegen/passes/simplify/folds.h"

namespace tile {
namespace {

bool has_no_layout(const Value* value) {
  return value->type.kind == TypeKind::Tile && value->type.layout.empty();
}

bool is_broadcast_scalar(const Value* value) {
  return value->defined_by(OpKind::Arrange) && value->op->operand(0)->type.is_scalar();
}

// A tile with one value in every lane.
bool is_splat(const Value* value) {
  return value->type.is_tile() &&
         (value->defined_by(OpKind::Constant) || is_broadcast_scalar(value));
}

Value* without_splat(Builder& builder, Value* value) {
  if (!is_splat(value)) return value;
  if (is_broadcast_scalar(value)) return value->op->operand(0);
  return builder.value(OpKind::Constant, {}, Type::scalar(value->dtype()), value->op->attributes);
}

Value* use_scalar_operands(Op* op) {
  const auto varies = [](const Value* value) { return value->type.is_tile() && !is_splat(value); };
  const bool stays_tile = std::ranges::any_of(op->operands, varies);
  // Where no operand is an arrange, this may be IR of a level that has none.
  if (!stays_tile && std::ranges::none_of(op->operands, is_broadcast_scalar)) return nullptr;
  Builder builder = Builder::before(op);
  Values operands;
  for (Value* operand : op->operands) operands.push_back(without_splat(builder, operand));
  const Type& type = op->result()->type;
  if (stays_tile) return builder.value(op->kind, operands, type, op->attributes);
  Value* scalar = builder.value(op->kind, operands, Type::scalar(type.dtype), op->attributes);
  return builder.value(OpKind::Arrange, {scalar}, type, {{"dims", Ints(type.rank(), -1)}});
}

// The dimensions along which some operand of an elementwise op or a gather may vary.
Ints varying_dims(const Op& op) {
  return filtered(ascending(op.result()->type.rank()), [&](int64_t dim) {
    return std::ranges::any_of(op.operands, [&](const Value* x) { return varies_along(x, dim); });
  });
}

Value* compute_before_broadcast(Op* op) {
  const Type& type = op->result()->type;
  const Ints kept = varying_dims(*op);
  if (std::ssize(kept) == type.rank()) return nullptr;
  Shape shape;
  Ints spread(type.rank(), -1);
  for (const int64_t dim : kept) {
    spread[dim] = std::ssize(shape);
    shape.push_back(type.shape[dim]);
  }
  Builder builder = Builder::before(op);
  Values operands = op->operands;
  for (Value*& operand : operands) {
    if (!operand->type.is_tile()) continue;
    Ints dims;
    for (const int64_t dim : kept) dims.push_back(operand->op->attributes.ints("dims")[dim]);
    operand = builder.arrange(operand->op->operand(0), dims, shape);
  }
  Value* small = builder.value(op->kind, operands, Type::tile(type.dtype, shape), op->attributes);
  small->name = op->result()->name;
  return builder.arrange(small, spread, type.shape);
}

bool changes_nothing(const Op& arrange) {
  const Type& type = arrange.result()->type;
  if (arrange.operand(0)->type != type) return false;
  for (int i = 0; i < type.rank(); ++i) {
    if (arrange.attributes.ints("dims")[i] != i && type.shape[i] != Dim(1)) return false;
  }
  return true;
}

}  // namespace

bool varies_along(const Value* value, int64_t dim) {
  if (!value->type.is_tile()) return false;
  const Op* arrange = value->defined_by(OpKind::Arrange);
  return !arrange || !has_no_layout(arrange->operand(0)) ||
         arrange->attributes.ints("dims")[dim] >= 0;
}

Value* fold_broadcasts(Op* op) {
  if (!op->result()->type.is_tile()) return nullptr;
  if (std::ranges::any_of(op->operands, is_splat)) return use_scalar_operands(op);
  return has_no_layout(op->result()) ? compute_before_broadcast(op) : nullptr;
}

Value* fold_arrange(Op* op) {
  Value* source = op->operand(0);
  const Type& type = op->result()->type;
  if (changes_nothing(*op)) return source;
  if (type.kind != TypeKind::Tile) return nullptr;
  Builder builder = Builder::before(op);
  if (const Op* constant = source->defined_by(OpKind::Constant)) {
    return builder.value(OpKind::Constant, {}, type, constant->attributes);
  }
  const Op* inner = source->defined_by(OpKind::Arrange);
  if (!inner || !has_no_layout(source) || !has_no_layout(op->result())) return nullptr;
  Ints dims = op->attributes.ints("dims");
  for (int64_t& dim : dims) dim = dim < 0 ? -1 : inner->attributes.ints("dims")[dim];
  return builder.arrange(inner->operand(0), dims, type.shape);
}

Value* fold_pick(Op* op) {
  if (!is_splat(op->operand(0)) || !has_no_layout(op->result())) return nullptr;
  const Type& type = op->result()->type;
  Builder builder = Builder::before(op);
  return builder.arrange(without_splat(builder, op->operand(0)), Ints(type.rank(), -1), type.shape);
}

Value* fold_mask(Op* op, Facts& facts) {
  Integers& integers = facts.integers;
  Value* tile = op->operand(0);
  const Affine& count = integers.of(op->operand(1));
  const int64_t dim = op->attributes.integer("dim");
  const Dim& lanes = tile->type.shape[dim];
  const Scalar fill = fill_of(op);
  if (!lanes.is_axis() && integers.at_most(lanes.size, count)) return tile;
  if (facts.padding.of(tile, dim, op->operand(1)) == fill) return tile;
  Builder builder = Builder::before(op);
  if (integers.at_most(count, 0)) return builder.constant(fill, tile->type);
  const Op* inner = tile->defined_by(OpKind::Mask);
  const bool hides_inner = inner && inner->attributes.integer("dim") == dim &&
                           integers.at_most(count, integers.of(inner->operand(1)));
  if (!hides_inner) return nullptr;
  return builder.value(OpKind::Mask, {inner->operand(0), op->operand(1)}, tile->type,
                       op->attributes);
}

bool trim_access(Op* op) {
  // Their last operand is not a mask.
  if (op->is(OpKind::Fill, OpKind::TmaStore)) return false;
  size_t first = op->operands.size();
  if (is_indexed_access(op)) {
    first = IndexedAccess{op}.mask_position();
  } else if (const Value* mask = BoxAccess{op}.mask()) {
    --first;
    if (constant_int(mask) == 1) {
      op->operands.pop_back();
      return true;
    }
  }
  const Values before = op->operands;
  Builder builder = Builder::before(op);
  for (size_t i = first; i < before.size(); ++i) {
    op->operands[i] = without_splat(builder, before[i]);
  }
  return op->operands != before;
}

}  // namespace tile
