// Assertions, printing and inline assembly.
#include "codegen/trace/device/cuts.h"
#include "codegen/trace/device/lanes.h"
#include "codegen/trace/device/ops.h"

namespace tile::trace {

void assert_all(Tracer& tracer, Operand condition, std::string message) {
  Value* holds = cast(tracer, condition, DType::Bool).value;
  Builder b = tracer.builder();
  Value* is_padding =
      b.apply(OpKind::Not, {live_mask(tracer, condition.shape(), {condition.value})});
  require_at_run_time(tracer, b.apply(OpKind::Or, {holds, is_padding}), std::move(message));
}

void print_lanes(Tracer& tracer, std::string prefix, const Operands& values) {
  const auto widen = [&](Operand x) {
    return cast(tracer, x, is_float(x.dtype()) ? DType::F64 : DType::I64);
  };
  Values operands = values_of(broadcast_together(tracer, mapped(values, widen)));
  operands.insert(operands.begin(), live_mask(tracer, common_shape(tracer, values), operands));
  tracer.builder().create(OpKind::Print, std::move(operands), {}, {{"prefix", std::move(prefix)}});
}

Operands inline_asm(Tracer& tracer, std::string text, std::string constraints, const Operands& args,
                    const std::vector<DType>& dtypes, bool is_pure, int64_t pack) {
  if (pack < 1 || dtypes.empty()) {
    throw UserError("InvalidAPIUsage", "Inline assembly needs a dtype, and a positive `pack`.");
  }
  Values operands = values_of(broadcast_together(tracer, args));
  const Shape shape = common_shape(tracer, args);
  Attributes attributes{
      {"constraints", std::move(constraints)}, {"pack", pack}, {"text", std::move(text)}};
  if (is_pure) attributes.set("pure", int64_t{1});
  Op* op = tracer.builder().create(OpKind::Asm, std::move(operands), {}, std::move(attributes));
  return mapped(dtypes,
                [&](DType dtype) { return Operand{op->add_result(Type::tile(dtype, shape))}; });
}

}  // namespace tile::trace
