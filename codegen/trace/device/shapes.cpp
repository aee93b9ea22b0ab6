#include <algorithm>
#include <bit>

#include "codegen/trace/device/cuts.h"
#include "codegen/trace/device/lanes.h"
#include "codegen/trace/device/ops.h"

namespace tile::trace {
namespace {

// Dimension i of the result is dimension dims[i] of `x`, or has size 1 where that is -1.
Operand rearranged(Tracer& tracer, Operand x, const Ints& dims) {
  Shape shape = mapped(dims, [&](int64_t dim) { return dim < 0 ? Dim(1) : x.shape()[dim]; });
  return {tracer.builder().arrange(x.value, dims, std::move(shape))};
}

// For shapes that do not broadcast.
const char* advice(const Shape& a, const Shape& b) {
  if (std::ranges::is_permutation(a, b)) return " Transpose one, with .T or permute.";
  return " Subscript both with the same tile, or add a dimension with None.";
}

}  // namespace

bool is_rounded_up(const Tracer& tracer, Dim wide, Dim slice) {
  if (!tracer.is_sliced(slice) || !tracer.is_whole(slice)) return false;
  if (!tracer.is_whole(wide) || tracer.is_sliced(wide)) return false;
  const auto capacity = static_cast<uint64_t>(tracer.axis(slice).attributes.integer("size"));
  return constant_int(tracer.block_size(wide)) == std::bit_ceil(capacity);
}

int64_t wrap_dim(int64_t dim, int64_t rank) {
  if (dim < -rank || dim >= rank) {
    throw UserError("RankMismatch", cat("There is no dimension ", dim, " among ", rank, "."));
  }
  return dim < 0 ? dim + rank : dim;
}

bool lines_up(const Tracer& tracer, Dim a, Dim b) {
  if (a == b) return true;
  return a.is_axis() && b.is_axis() && tracer.extent(a) == tracer.extent(b);
}

Shape broadcast_shapes(const Tracer& tracer, const Shape& a, const Shape& b) {
  Shape shape = a;
  if (b.size() > a.size()) shape.insert(shape.begin(), b.size() - a.size(), Dim(1));
  auto merged = shape.end() - std::ssize(b);
  for (const Dim dim : b) {
    Dim& current = *merged++;
    if (!dim.is_axis()) continue;
    if (current.is_axis() && !lines_up(tracer, current, dim)) {
      if (is_rounded_up(tracer, current, dim)) current = dim;
      if (current == dim || is_rounded_up(tracer, dim, current)) continue;
      throw UserError("ShapeMismatch",
                      cat("The shapes ", tracer.describe(a), " and ", tracer.describe(b),
                          " do not broadcast together.", advice(a, b)));
    }
    if (!current.is_axis() || (tracer.is_padded(dim) && !tracer.is_padded(current))) current = dim;
  }
  return shape;
}

Shape common_shape(const Tracer& tracer, const Operands& operands) {
  Shape shape;
  for (const Operand& operand : operands) shape = broadcast_shapes(tracer, shape, operand.shape());
  return shape;
}

Operand broadcast_to(Tracer& tracer, Operand x, const Shape& shape) {
  const auto refuse = [&] {
    return UserError("ShapeMismatch",
                     cat("A value of shape ", tracer.describe(x.shape()), " does not broadcast to ",
                         tracer.describe(shape), ".", advice(x.shape(), shape)));
  };
  const int64_t added = std::ssize(shape) - x.rank();
  if (added < 0) throw refuse();
  Ints dims(shape.size(), -1);
  for (int i = 0; i < x.rank(); ++i) {
    const Dim from = x.shape()[i];
    if (lines_up(tracer, from, shape[added + i])) {
      dims[added + i] = i;
    } else if (is_rounded_up(tracer, from, shape[added + i])) {
      x = take(tracer, x, i, {iota(tracer, shape[added + i])});
      dims[added + i] = i;
    } else if (from.is_axis()) {
      throw refuse();
    }
  }
  if (x.shape() == shape) return {x.value};
  Builder b = tracer.builder();
  if (is_constant(x.value))
    return {b.constant(value_of(x.value->op), Type::tile(x.dtype(), shape))};
  return {b.arrange(x.value, dims, shape)};
}

Operand permute(Tracer& tracer, Operand x, const Ints& dims) {
  const Ints order = mapped(dims, [&](int64_t dim) { return wrap_dim(dim, x.rank()); });
  if (!std::ranges::is_permutation(order, numbers_below(x.rank()))) {
    throw UserError("RankMismatch", cat("(", join(dims, ", "), ") is not a permutation of ",
                                        x.rank(), " dimensions."));
  }
  return rearranged(tracer, x, order);
}

Operand unsqueeze(Tracer& tracer, Operand x, int64_t dim) {
  Ints dims = numbers_below(x.rank());
  dims.insert(dims.begin() + wrap_dim(dim, x.rank() + 1), -1);
  return rearranged(tracer, x, dims);
}

Operand squeeze(Tracer& tracer, Operand x, const Ints& dims) {
  Ints kept = numbers_below(x.rank());
  for (const int64_t dim : dims) {
    const int64_t position = wrap_dim(dim, std::max(x.rank(), 1));
    if (x.rank() > 0 && !x.shape()[position].is_axis()) std::erase(kept, position);
  }
  return rearranged(tracer, x, kept);
}

Operand full(Tracer& tracer, const Shape& shape, Operand fill, DType dtype) {
  if (fill.rank() != 0) throw UserError("RankMismatch", "A fill value must be a scalar.");
  return broadcast_to(tracer, cast(tracer, fill, dtype), shape);
}

Operand iota(Tracer& tracer, Dim dim) {
  const Type type = Type::tile(tracer.options().index_dtype, {dim});
  return {tracer.builder().value(OpKind::Iota, {}, type)};
}

Value* fill_padding(Tracer& tracer, Value* x, int64_t dim, Scalar fill) {
  const Dim axis = x->type.shape.at(dim);
  if (!axis.is_axis()) return x;
  Value* count = live_count(tracer, x, dim);
  Builder b = tracer.builder();
  if (Value* live = gap_mask(tracer, x->type.shape, dim)) {
    x = b.select(live, x, b.constant(fill, Type::scalar(x->dtype())));
  }
  return b.value(OpKind::Mask, {x, count}, x->type,
                 {{"dim", dim}, {"fill", to_attribute(fill, x->dtype())}});
}

}  // namespace tile::trace
