#include "codegen/lower/cpu/loops.h"

namespace tile::cpu {
namespace {

// The machine's own prefetching does not follow a walk from one row to the next.
constexpr int64_t kRowsAhead = 2;

Values without(Values values, int dim) {
  values.erase(values.begin() + dim);
  return values;
}

}  // namespace

Value* lower_reduce(const Frame& frame, Builder& b, const Op* op, const View& out) {
  const Value* tile = op->operand(0);
  const OpKind combine = combine_of(op);
  const auto dim = static_cast<int>(op->attributes.integer("dim"));
  const int64_t size = tile->type.size(dim);
  Values extents = frame.needed(b, op->result());
  extents.insert(extents.begin() + dim, frame.count(b, frame.extents.folded(op), size));
  const auto fold = [&](Builder& inside, const Values& at) {
    return fold_row(frame, inside, {at, dim, size, extents[dim]}, tile, combine);
  };
  if (tile->type.rank() == 1) return fold(b, {index(b, 0)});

  const int along = frame.fusion.fastest_dim(tile);
  if (along == dim) {
    for_each_row(b, extents, dim, [&](Builder& inside, const Values& at) {
      Value* total = fold(inside, at);
      Evaluator(frame, inside).store(out, {without(at, dim)}, total);
    });
    return nullptr;
  }

  // The vectors run across the folded dimension, so whole rows are folded into the result.
  Value* identity = b.constant(identity_of(combine, tile->dtype()), Type::scalar(tile->dtype()));
  const int kept = along > dim ? along - 1 : along;
  for_each_point(frame, b, out.shape, without(extents, dim), kept,
                 [&](Evaluator& evaluator, const Point& point, Value*) {
                   evaluator.store(out, point, identity);
                 });
  for_each_point(frame, b, tile->type.shape, extents, along,
                 [&](Evaluator& evaluator, const Point& point, Value*) {
                   Point ahead = point;
                   ahead.at[dim] = evaluator.b.add(point.at[dim], kRowsAhead);
                   evaluator.anticipate(tile, ahead, Evaluator::Trip::This);
                   const Point place{without(point.at, dim), kept, point.width};
                   const Values operands{evaluator.load(out, place),
                                         evaluator.evaluate(tile, point)};
                   evaluator.store(out, place, evaluator.b.apply(combine, operands));
                 });
  return nullptr;
}

}  // namespace tile::cpu
