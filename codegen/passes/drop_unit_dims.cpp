// Each op is first rewritten for the shapes that its values will have, and the types change last.
#include <algorithm>

#include "codegen/analysis/axes.h"
#include "codegen/analysis/integers.h"
#include "codegen/ir/access.h"
#include "codegen/ir/lane_moves.h"
#include "codegen/ir/rewrite.h"
#include "codegen/passes/passes.h"

namespace tile {
namespace {

bool is_unit(const Dim& dim) { return dim == Dim(1); }

// Where a dimension stands once the unit ones are gone; -1 if it is one of them.
int64_t position(const Shape& shape, int64_t dim) {
  if (dim < 0 || is_unit(shape[dim])) return -1;
  return dim - std::count_if(shape.begin(), shape.begin() + dim, is_unit);
}

Value* is_positive(Builder& builder, Value* count) {
  if (provably_at_most(1, Affine::of(count))) return builder.boolean(true);
  return builder.less(builder.integer(0, count->dtype()), count);
}

void squeeze_box(BoxAccess box) {
  Builder builder = Builder::before(box.op);
  Value* mask = box.mask() ? box.mask() : builder.boolean(true);
  Values operands = box.op->operands;
  operands.resize(box.first_count());
  Ints dims;
  for (int dim = 0; dim < box.rank(); ++dim) {
    if (is_unit(box.value()->type.shape[dim])) {
      mask = builder.both(mask, is_positive(builder, box.count(dim)));
    } else {
      operands.push_back(box.count(dim));
      dims.push_back(box.dims()[dim]);
    }
  }
  if (constant_int(mask) != 1) operands.push_back(mask);
  box.op->operands = operands;
  box.op->attributes.set("dims", dims);
}

void squeeze_arrange(Op* op) {
  Ints dims;
  for (int i = 0; i < op->result()->type.rank(); ++i) {
    if (is_unit(op->result()->type.shape[i])) continue;
    dims.push_back(position(op->operand(0)->type.shape, op->attributes.ints("dims")[i]));
  }
  op->attributes.set("dims", dims);
}

void squeeze_pick(Op* op) {
  const Shape& source = op->operand(0)->type.shape;
  Values operands{op->operand(0)};
  for (size_t dim = 0; dim < source.size(); ++dim) {
    if (!is_unit(source[dim])) operands.push_back(op->operand(1 + dim));
  }
  op->operands = operands;
  if (operands.size() > 1) return;
  const Shape& shape = op->result()->type.shape;
  op->kind = OpKind::Arrange;
  op->attributes = {{"dims", Ints(shape.size() - std::ranges::count_if(shape, is_unit), -1)}};
}

// A mask or a reduce.
void squeeze_along_dim(Op* op) {
  Value* tile = op->operand(0);
  const int64_t dim = position(tile->type.shape, op->attributes.integer("dim"));
  if (dim >= 0) return op->attributes.set("dim", dim);
  if (op->is(OpKind::Reduce)) {
    // Its users still read the old shape, so it becomes an arrange that changes nothing.
    op->kind = OpKind::Arrange;
    const int64_t rank = std::ranges::count_if(tile->type.shape, std::not_fn(is_unit));
    op->attributes = {{"dims", ascending(rank)}};
    return;
  }
  Builder builder = Builder::before(op);
  Value* fill = builder.constant(fill_of(op), Type::scalar(tile->dtype()));
  op->operands = {is_positive(builder, op->operand(1)), tile, fill};
  op->kind = OpKind::Select;
  op->attributes = {};
}

void squeeze_op(Op* op) {
  if (is_box_access(op)) return squeeze_box({op});
  if (op->is(OpKind::Arrange)) return squeeze_arrange(op);
  if (op->is(OpKind::Pick)) return squeeze_pick(op);
  if (op->is(OpKind::Mask, OpKind::Reduce)) return squeeze_along_dim(op);
  if (op->is(OpKind::For) && op->attributes.has("dim")) {
    op->attributes.set("dim", position(op->result()->type.shape, op->attributes.integer("dim")));
  }
  if (op->is(OpKind::Iota) && is_unit(op->result()->type.shape[0])) {
    op->kind = OpKind::Constant;
    op->attributes = {{"value", to_attribute({}, op->result()->dtype())}};
  }
}

// A dot with the unit dimensions that it had among its last two.
struct Matrices {
  Op* dot;
  Dim rows, columns, inner;
};

Value* as_matrix(Builder& builder, Value* tile, Dim rows, Dim columns) {
  Shape shape = tile->type.shape;
  shape.resize(shape.size() - (is_unit(rows) ? 0 : 1) - (is_unit(columns) ? 0 : 1));
  shape.insert(shape.end(), {rows, columns});
  Ints dims;
  for (int64_t i = 0; i < std::ssize(shape); ++i) dims.push_back(position(shape, i));
  return builder.arrange(tile, dims, shape);
}

void restore_matrices(const Matrices& sizes) {
  Op* old = sizes.dot;
  Builder builder = Builder::before(old);
  const Values operands = {as_matrix(builder, old->operand(0), sizes.rows, sizes.inner),
                           as_matrix(builder, old->operand(1), sizes.inner, sizes.columns),
                           as_matrix(builder, old->operand(2), sizes.rows, sizes.columns)};
  Value* product = builder.value(OpKind::Dot, operands, operands[2]->type, old->attributes);
  Ints dims;
  for (int i = 0; i < product->type.rank(); ++i) {
    if (!is_unit(product->type.shape[i])) dims.push_back(i);
  }
  replace_op(old, {builder.arrange(product, dims, old->result()->type.shape)});
}

// A `least` keeps the dimension that it runs along.
struct Selection {
  Op* least;
  Shape ranks, best;
};

void restore_selection(const Selection& old) {
  Op* op = old.least;
  const int64_t dim = op->attributes.integer("dim");
  const int64_t place = dim - std::count_if(old.best.begin(), old.best.begin() + dim, is_unit);
  Builder builder = Builder::before(op);
  Values operands;
  for (Value* tile : op->operands) {
    Shape shape = tile->type.shape;
    Ints dims = ascending(tile->type.rank());
    if (is_unit((operands.size() < op->results.size() ? old.ranks : old.best)[dim])) {
      shape.insert(shape.begin() + place, 1);
      dims.insert(dims.begin() + place, -1);
    }
    operands.push_back(builder.arrange(tile, dims, shape));
  }
  Op* least = builder.create(OpKind::Least, operands, {}, {{"dim", place}});
  Ints kept = ascending(operands[0]->type.rank());
  if (is_unit(old.best[dim])) std::erase(kept, place);
  replace_op(op, mapped(LeastOp{op}.best(), [&](const Value* best) {
               Value* result = least->add_result(operands.back()->type.with(best->dtype()));
               return builder.arrange(result, kept, best->type.shape);
             }));
}

}  // namespace

void drop_unit_dims(Function& function) {
  std::vector<Matrices> dots;
  for (Op* dot : find_all(*function.body, OpKind::Dot)) {
    const Shape& a = dot->operand(0)->type.shape;
    dots.push_back({dot, a[a.size() - 2], dot->result()->type.shape.back(), a.back()});
  }
  const auto selections = mapped(find_all(*function.body, OpKind::Least), [](Op* op) {
    return Selection{op, op->operand(0)->type.shape, op->result()->type.shape};
  });
  walk(*function.body, squeeze_op);
  for_each_value(*function.body, [](Value* value) { std::erase_if(value->type.shape, is_unit); });
  for (const Matrices& dot : dots) restore_matrices(dot);
  for (const Selection& selection : selections) restore_selection(selection);
}

}  // namespace tile
