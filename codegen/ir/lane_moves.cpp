#include "codegen/ir/lane_moves.h"

namespace tile {

Expr precedes(Builder& b, const Values& first, const Values& second) {
  const Expr x{&b, first[0]};
  const Expr y{&b, second[0]};
  if (first.size() == 1) return x < y;
  return (x < y) | (equal(x, y) & (Expr{&b, first[1]} < Expr{&b, second[1]}));
}

Value* pick_along(Builder& b, Value* tile, int64_t dim, Value* index, const Shape& shape) {
  Values operands{tile};
  for (int64_t i = 0; i < std::ssize(shape); ++i) {
    const bool is_unit = shape[i] == Dim(1);
    operands.push_back(i == dim  ? index
                       : is_unit ? b.integer(0, index->dtype())
                                 : lane_indices(b, shape, i, index->dtype()));
  }
  return b.value(OpKind::Pick, operands, Type::tile(tile->dtype(), shape));
}

Values chosen(Expr test, const Values& a, const Values& b) {
  Values results;
  for (size_t i = 0; i < a.size(); ++i)
    results.push_back(test.builder->select(test.value, a[i], b[i]));
  return results;
}

}  // namespace tile
