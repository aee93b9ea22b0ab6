// An operand of 16 bits or of tf32 keeps at most 11 bits. So the factors that it is a product of
// may be a few ulp of f32 off, and an `exp` then takes three instructions and not eight:
//
//   dot(bf16(q * exp(g)), k)          exp {approximate}
//   dot(bf16(x / (1 + exp(-x))), w)   div {approximate}, exp {approximate}
//   dot(bf16(exp(g) - 1), k)          as it is, since a difference magnifies the error
#include "codegen/analysis/dependence.h"
#include "codegen/gpu/passes.h"

namespace tile {
namespace {

// The operands whose relative errors reach the value unchanged, or smaller.
Values factors_of(const Value* value) {
  const Op* op = value->op;
  if (!op || !value->type.is_tile() || !is_float(value->dtype()) || is_float8(value->dtype()))
    return {};
  if (op->is(OpKind::Add)) {
    const bool is_positive =
        op->operand(0)->defined_by(OpKind::Exp) && constant_number(op->operand(1)) > 0.0;
    return is_positive ? op->operands : Values{};
  }
  return op->is(OpKind::Mul, OpKind::Div, OpKind::Neg, OpKind::Cast, OpKind::Select, OpKind::Mask,
                OpKind::Arrange)
             ? op->operands
             : Values{};
}

// A divisor that many lanes share is cheap already.
bool has_own_divisors(const Op* op) {
  return op->is(OpKind::Div) && op->operand(1)->type.is_tile() &&
         !op->operand(1)->defined_by(OpKind::Arrange) && !is_constant(op->operand(1));
}

}  // namespace

void approximate_operands(Function& function) {
  for (const Op* dot : find_all(*function.body, OpKind::Dot)) {
    const bool is_rounded = bytes_of(dot->operand(0)->dtype()) == 2;
    if (!is_rounded && !is_tf32(dot)) continue;
    for (const Value* factor : walk_back({dot->operand(0), dot->operand(1)}, factors_of)) {
      Op* op = factor->op;
      // tf32 is cut off and not rounded, so a quotient just under 1 would lose a whole place.
      if (op && factor->dtype() == DType::F32 && factor->type.rank() > 1 &&
          (op->is(OpKind::Exp) || (is_rounded && has_own_divisors(op))))
        op->attributes.set("approximate", 1);
    }
  }
}

}  // namespace tile
