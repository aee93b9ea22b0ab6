// Gives the operands of a pointwise op the dtype and the shape in which PyTorch computes it.
#include "codegen/ir/pointwise.h"

#include <algorithm>

#include "codegen/trace/device/ops.h"

namespace tile::trace {
namespace {

using enum Pointwise::Rule;
using enum Pointwise::Widen;

DType meeting_dtype(const Tracer& tracer, const Pointwise& row, const Operands& operands) {
  if (row.rule == Logical) return DType::Bool;
  const DType dtype = result_dtype(operands);
  const bool weak = all_weak(operands);
  if (row.rule == Floating && !is_float(dtype)) return weak ? DType::F64 : DType::F32;
  const bool is_bit_logic = row.rule == Bitwise && row.widen == Never;
  if (weak && dtype == DType::Bool && !is_bit_logic) return tracer.options().index_dtype;
  if ((row.rule == Numeric && dtype == DType::Bool) ||
      (row.rule == Bitwise && (is_float(dtype) || (dtype == DType::Bool && !is_bit_logic)))) {
    throw UserError("TypeInferenceError", cat(row.name, " does not take ", name_of(dtype), "."));
  }
  // `tile.index < n` must hold for a 64-bit `n`, whatever the index dtype is.
  const auto is_long = [](Operand x) { return x.weak && x.dtype() == DType::I64; };
  const bool needs_long = dtype == DType::I32 && std::ranges::any_of(operands, is_long);
  return row.rule == Compare && needs_long ? DType::I64 : dtype;
}

DType computing_dtype(const Pointwise& row, const Operands& operands, DType meeting) {
  if (meeting == DType::Bool) {
    return row.rule == Bitwise || row.rule == Logical ? meeting : DType::I32;
  }
  if (is_float8(meeting)) return widened(meeting);  // So that `cast` does the rounding.
  const bool has_number = std::ranges::any_of(operands, &Operand::weak);
  return row.widen == Always || (row.widen == WithNumber && has_number) ? widened(meeting)
                                                                        : meeting;
}

// An elementwise op takes a scalar as it is.
Value* spread(Tracer& tracer, Operand x, const Shape& shape) {
  return x.rank() == 0 ? x.value : broadcast_to(tracer, x, shape).value;
}

}  // namespace

Operand pointwise(Tracer& tracer, std::string_view name, const Operands& given) {
  const Operands operands = line_up(tracer, given);
  const Pointwise& row = find_pointwise(name, operands.size());
  const DType meeting = meeting_dtype(tracer, row, operands);
  const DType computing = computing_dtype(row, operands, meeting);
  const Shape shape = common_shape(tracer, operands);
  Values values;
  for (const Operand& operand : operands) {
    const Operand met = operand.weak ? operand : cast(tracer, operand, meeting);
    values.push_back(spread(tracer, cast(tracer, met, computing), shape));
  }
  // Python's numbers have no gradient, and the host may have to compute them.
  Builder b = tracer.builder();
  const Operand computed{all_weak(operands) ? row.expand(b, values) : row.build(b, values)};
  const Operand result = cast(tracer, computed, row.rule == Compare ? DType::Bool : meeting);
  return {broadcast_to(tracer, result, shape).value, all_weak(operands)};
}

Operand where(Tracer& tracer, Operand condition, Operand a, Operand b) {
  if (condition.dtype() != DType::Bool) {
    throw UserError("TypeInferenceError",
                    cat("A condition must be bool, not ", name_of(condition.dtype()), "."));
  }
  const DType promoted = result_dtype({a, b});
  const DType dtype = all_weak({a, b}) ? default_dtype(promoted) : promoted;
  const Operands lined = line_up(tracer, {condition, a, b});
  const Shape shape = common_shape(tracer, lined);
  const Values operands{spread(tracer, lined[0], shape),
                        spread(tracer, cast(tracer, lined[1], dtype), shape),
                        spread(tracer, cast(tracer, lined[2], dtype), shape)};
  return {tracer.builder().apply(OpKind::Select, operands)};
}

Operand cast(Tracer& tracer, Operand x, DType dtype) {
  Builder b = tracer.builder();
  if (dtype == DType::F8E4M3 && x.dtype() != dtype && tracer.options().saturates_e4m3) {
    constexpr double kLargest = 448;
    x.value = max(min(Expr{&b, x.value}.to(DType::F32), kLargest), -kLargest).value;
  }
  return {b.cast(x.value, dtype)};
}

Operand bitcast(Tracer& tracer, Operand x, DType dtype) {
  if (x.dtype() == dtype) return {x.value};
  if (bytes_of(x.dtype()) != bytes_of(dtype) || dtype == DType::Bool) {
    throw Unsupported(cat("Cannot view ", name_of(x.dtype()), " as ", name_of(dtype), "."));
  }
  if (x.dtype() == DType::Bool) return bitcast(tracer, cast(tracer, x, DType::U8), dtype);
  return {tracer.builder().value(OpKind::Bitcast, {x.value}, x.value->type.with(dtype))};
}

Operand item(Tracer& tracer, Operand x) {
  if (std::ranges::any_of(x.shape(), &Dim::is_axis)) {
    throw UserError("ShapeMismatch",
                    cat("One number is needed here, not a value of shape ",
                        tracer.describe(x.shape()), ". Choose lane by lane with torch.where."));
  }
  DType dtype = is_float(x.dtype()) ? DType::F64 : x.dtype();
  if (is_int(dtype) && dtype != DType::I32) dtype = bytes_of(dtype) < 4 ? DType::I32 : DType::I64;
  return {cast(tracer, reshape(tracer, x, {}), dtype).value, true};
}

}  // namespace tile::trace
