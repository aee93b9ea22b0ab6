// An operand of 16 bits or of tf32 keeps at most 11 bits. So the factors that it is a product of
// may be a few ulp of f32 off, and an `exp` then takes three instructions and not eight:
//
//   dot(bf16(q * exp(g)), k)          exp {approximate}
//   dot(bf16(x / (1 + exp(-x))), w)   div {approximate}, exp {approximate}
//   dot(bf16(exp(g) - 1), k)          as it is, since a difference magnifies the error
#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"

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

// Whether all that is seen of the value is products that are rounded so, or sums of many.
bool is_only_seen_roughly(const Value* value, const Uses& uses, bool or_as_tf32) {
  return std::ranges::all_of(uses.of(value), [&](const Op* user) {
    if (user->is(OpKind::Dot))
      return user->operand(2) != value &&
             (bytes_of(value->dtype()) == 2 || (or_as_tf32 && is_tf32(user)));
    if (user->is(OpKind::Reduce)) return combine_of(user) == OpKind::Add;
    return user->results.size() == 1 && contains(factors_of(user->result()), value) &&
           (bytes_of(user->result()->dtype()) == 2 ||
            is_only_seen_roughly(user->result(), uses, or_as_tf32));
  });
}

}  // namespace

void approximate_operands(Function& function) {
  if (function.attributes.flag("fast_math")) return;
  const Uses uses(*function.body);
  for (const Op* dot : find_all(*function.body, OpKind::Dot)) {
    for (const Value* factor : walk_back({dot->operand(0), dot->operand(1)}, factors_of)) {
      Op* op = factor->op;
      // tf32 is cut off and not rounded, so a quotient or a power of two that came out just too low
      // would lose a whole place.
      if (op && factor->dtype() == DType::F32 && factor->type.rank() > 1 &&
          (op->is(OpKind::Exp, OpKind::Exp2) || has_own_divisors(op)) &&
          is_only_seen_roughly(factor, uses, op->is(OpKind::Exp)))
        op->attributes.set("approximate", 1);
    }
  }
}

}  // namespace tile
