#include "codegen/trace/device/ops.h"

namespace tile::trace {
namespace {

DType operand_dtype(Operand a, Operand b) {
  if (a.dtype() == DType::Bool || b.dtype() == DType::Bool) {
    throw UserError("TypeInferenceError", "A matrix product does not take bool.");
  }
  // f16 holds every fp8 format exactly.
  if (is_float8(a.dtype()) && is_float8(b.dtype()) && a.dtype() != b.dtype()) return DType::F16;
  return promote(a.dtype(), b.dtype());
}

DType accumulator_dtype(DType operands) {
  if (is_float(operands)) return widened(operands);
  return bytes_of(operands) == 8 ? DType::I64 : DType::I32;
}

Shape with_matrix(Shape batch, Dim rows, Dim columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

Shape batch_of(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

Shape product_shape(const Tracer& tracer, Operand a, Operand b) {
  const auto shapes = [&] {
    return cat("Cannot multiply ", tracer.describe(a.shape()), " by ", tracer.describe(b.shape()));
  };
  if (a.rank() < 2 || b.rank() < 2) {
    throw UserError("RankMismatch", shapes() + ": each needs at least two dimensions.");
  }
  if (!lines_up(tracer, a.shape().back(), b.shape()[b.rank() - 2])) {
    throw UserError("ShapeMismatch", shapes() + ": the inner dimensions differ.");
  }
  const Shape batch = broadcast_shapes(tracer, batch_of(a.shape()), batch_of(b.shape()));
  return with_matrix(batch, a.shape()[a.rank() - 2], b.shape().back());
}

// `x` in `shape`, with 0 in each lane of the inner dimension that is padding in either operand.
Value* prepare(Tracer& tracer, Operand x, const Shape& shape, int64_t from_end, Dim other) {
  const int64_t dim = std::ssize(shape) - from_end;
  const Dim own = x.shape()[x.rank() - from_end];
  Shape through = shape;
  through[dim] = own;
  x = {fill_padding(tracer, broadcast_to(tracer, x, through).value, dim, {})};
  if (own != other) {
    through[dim] = other;
    x = {fill_padding(tracer, broadcast_to(tracer, x, through).value, dim, {})};
  }
  return broadcast_to(tracer, x, shape).value;
}

// acc + a @ b, where `acc` has the shape and the accumulator dtype of the product.
Operand accumulate(Tracer& tracer, Operand a, Operand b, Operand acc) {
  const Shape batch = batch_of(acc.shape());
  const Dim rows = acc.shape()[acc.rank() - 2];
  const Dim columns = acc.shape().back();
  const Dim inner = a.shape().back();
  const Operand left{
      prepare(tracer, a, with_matrix(batch, rows, inner), 1, b.shape()[b.rank() - 2])};
  const Operand right{prepare(tracer, b, with_matrix(batch, inner, columns), 2, inner)};
  if (rows.is_axis() && columns.is_axis() && inner.is_axis()) {
    Attributes attributes;
    if (a.dtype() == DType::F32) attributes.set("precision", tracer.options().dot_precision());
    return {tracer.builder().value(OpKind::Dot, {left.value, right.value, acc.value},
                                   acc.value->type, std::move(attributes))};
  }
  // A plain 1 cannot be padded to suit a matrix instruction, and a vector gains nothing from one.
  const Operand terms = pointwise(tracer, "mul",
                                  {unsqueeze(tracer, cast(tracer, left, acc.dtype()), -1),
                                   unsqueeze(tracer, cast(tracer, right, acc.dtype()), -3)});
  const Operand sum = cast(tracer, reduce(tracer, "sum", terms, {-2}, false), acc.dtype());
  return pointwise(tracer, "add", {acc, sum});
}

}  // namespace

Operand dot(Tracer& tracer, Operand a, Operand b, std::optional<Operand> acc,
            std::optional<DType> out_dtype) {
  const Shape shape = product_shape(tracer, a, b);
  const DType operands = operand_dtype(a, b);
  const DType exact = accumulator_dtype(operands);
  a = cast(tracer, a, operands);
  b = cast(tracer, b, operands);
  const auto product = [&] {
    const Operand zero = full(tracer, shape, tracer.integer(0), exact);
    return cast(tracer, accumulate(tracer, a, b, zero), out_dtype.value_or(exact));
  };
  if (!acc) return product();
  if (category_of(acc->dtype()) < category_of(exact)) {
    throw UserError("TypeInferenceError",
                    cat("A product of ", name_of(operands),
                        " cannot be added to an accumulator of ", name_of(acc->dtype()), "."));
  }
  const Operand start = broadcast_to(tracer, *acc, shape);
  const bool fuses = widened(start.dtype()) == exact && out_dtype.value_or(exact) == exact;
  const Operand sum = fuses ? accumulate(tracer, a, b, cast(tracer, start, exact))
                            : pointwise(tracer, "add", {start, product()});
  return cast(tracer, sum, start.dtype());
}

Operand matmul(Tracer& tracer, Operand a, Operand b, std::optional<DType> out_dtype) {
  const DType dtype = out_dtype.value_or(operand_dtype(a, b));
  const Operand left = a.rank() == 1 ? unsqueeze(tracer, a, 0) : a;
  const Operand right = b.rank() == 1 ? unsqueeze(tracer, b, 1) : b;
  Ints added;
  if (a.rank() == 1) added.push_back(-2);
  if (b.rank() == 1) added.push_back(-1);
  return squeeze(tracer, dot(tracer, left, right, std::nullopt, dtype), added);
}

}  // namespace tile::trace
