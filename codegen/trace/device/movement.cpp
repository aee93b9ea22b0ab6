// Ops that cut values apart and put them together.
#include "codegen/trace/device/cuts.h"
#include "codegen/trace/device/lanes.h"
#include "codegen/trace/device/ops.h"

namespace tile::trace {

Operand window(Tracer& tracer, Operand x, int64_t dim, int64_t start, int64_t length) {
  Shape shape = x.shape();
  shape.at(dim) = axis_of_length(tracer, length);
  Value* index = tracer.builder().add(coordinate(tracer, shape, dim), start);
  return {pick_along(tracer, x.value, dim, index, shape)};
}

int64_t length_along(Tracer& tracer, Operand x, int64_t dim, std::string_view op) {
  const Dim axis = x.shape()[wrap_dim(dim, x.rank())];
  const auto length = constant_int(tracer.block_size(axis));
  if (!length) {
    throw UserError("UnsupportedOperation",
                    cat(op, " needs an axis of constant length, which `", tracer.describe(axis),
                        "` is not. Give its loop a block_size, or subscript with `:`."));
  }
  require_unpadded(tracer, axis, op);
  return *length;
}

Operand concatenate(Tracer& tracer, const Operands& parts, int64_t dim) {
  if (parts.empty()) throw UserError("InvalidAPIUsage", "At least one tensor is needed.");
  dim = wrap_dim(dim, parts[0].rank());
  Shape shape;
  Ints starts{0};
  for (const Operand& part : parts) {
    if (part.rank() != parts[0].rank()) {
      throw UserError("RankMismatch", "The tensors must have the same number of dimensions.");
    }
    starts.push_back(starts.back() + length_along(tracer, part, dim, "cat"));
    Shape others = part.shape();
    others[dim] = Dim(1);
    shape = broadcast_shapes(tracer, shape, others);
  }
  shape[dim] = axis_of_length(tracer, starts.back());
  const DType dtype = result_dtype(parts);
  Builder b = tracer.builder();
  Value* position = coordinate(tracer, shape, dim);
  Value* result = nullptr;
  for (size_t i = 0; i < parts.size(); ++i) {
    Shape own = shape;
    own[dim] = parts[i].shape()[dim];
    const Operand part = broadcast_to(tracer, cast(tracer, parts[i], dtype), own);
    Value* placed = own[dim].is_axis()
                        ? pick_along(tracer, part.value, dim, b.add(position, -starts[i]), shape)
                        : broadcast_to(tracer, part, shape).value;
    result = result ? b.select(b.apply(OpKind::Lt, position, starts[i]), result, placed) : placed;
  }
  return {result};
}

Operand gather(Tracer& tracer, Operand x, int64_t dim, Operand index, bool checks_bounds) {
  if (!is_int(index.dtype())) {
    throw UserError("InvalidIndexingType",
                    cat("An index must be an integer, not ", name_of(index.dtype()), "."));
  }
  if (x.rank() != index.rank()) {
    throw UserError("RankMismatch", "gather needs an index with as many dimensions as its input.");
  }
  dim = wrap_dim(dim, x.rank());
  for (int i = 0; i < x.rank(); ++i) {
    const Extent have = tracer.extent(x.shape()[i]);
    const Extent want = tracer.extent(index.shape()[i]);
    const bool is_shorter = want.is_constant() && have.is_constant() && want.times <= have.times;
    if (i == dim || want == have || want == Extent{} || is_shorter) continue;
    throw UserError("ShapeMismatch", cat("An index of shape ", tracer.describe(index.shape()),
                                         " cannot gather from ", tracer.describe(x.shape()), "."));
  }
  if (checks_bounds) {
    Builder b = tracer.builder();
    const DType dtype =
        bytes_of(index.dtype()) < 4 || index.dtype() == DType::I32 ? DType::I32 : DType::I64;
    Value* at = b.cast(index.value, dtype);
    Value* size = b.cast(tracer.block_size(x.shape()[dim]), dtype);
    assert_all(tracer, {b.both(b.apply(OpKind::Le, {b.integer(0, dtype), at}), b.less(at, size))},
               cat("An index is out of bounds for dimension ", dim, " of the input of gather."));
  }
  Value* positions = cast(tracer, index, tracer.options().index_dtype).value;
  return {pick_along(tracer, x.value, dim, positions, index.shape())};
}

Operand positions_along(Tracer& tracer, Operand x, int64_t dim) {
  const Operand positions = iota(tracer, x.shape().at(dim));
  Value* count = live_count(tracer, x.value, dim);
  if (!tracer.has_cuts() || count == tracer.count(x.shape()[dim])) return positions;
  return {cut_short(tracer, positions.value, 0, count)};
}

Operand count_along(Tracer& tracer, Operand x, int64_t dim, std::string_view op) {
  if (tracer.has_gaps(x.shape().at(dim))) require_unpadded(tracer, x.shape()[dim], op);
  require_known_cut(tracer, x.value, dim);
  return {live_count(tracer, x.value, dim), true};
}

Operand take(Tracer& tracer, Operand x, int64_t dim, const Operands& positions) {
  const Shape inner = common_shape(tracer, positions);
  Shape shape = x.shape();
  const auto first = shape.begin() + dim;
  shape.insert(shape.erase(first, first + std::ssize(positions)), inner.begin(), inner.end());
  Ints places(shape.size(), -1);
  std::iota(places.begin() + dim, places.begin() + dim + std::ssize(inner), 0);
  Values indices;
  for (int64_t i = 0; i < dim; ++i) indices.push_back(coordinate(tracer, shape, i));
  for (const Operand& given : positions) {
    const Operand index = cast(tracer, given, tracer.options().index_dtype);
    indices.push_back(
        index.rank() == 0
            ? index.value
            : tracer.builder().arrange(broadcast_to(tracer, index, inner).value, places, shape));
  }
  for (int64_t i = dim + std::ssize(inner); i < std::ssize(shape); ++i) {
    indices.push_back(coordinate(tracer, shape, i));
  }
  return {pick(tracer, x.value, indices, shape)};
}

Operands broadcast_together(Tracer& tracer, const Operands& operands) {
  const Shape shape = common_shape(tracer, operands);
  return mapped(operands, [&](Operand x) {
    return broadcast_to(tracer, x.weak ? cast(tracer, x, default_dtype(x.dtype())) : x, shape);
  });
}

}  // namespace tile::trace
