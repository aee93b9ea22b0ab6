#include "codegen/gpu/lower/wrapping.h"

#include <algorithm>

#include "codegen/ir/access.h"

namespace tile {
namespace {

// Narrower integers are promoted to `int`, and cut back.
bool can_overflow(OpKind kind, DType dtype) {
  using enum OpKind;
  return is_index_dtype(dtype) &&
         (kind == Add || kind == Sub || kind == Mul || kind == Neg || kind == Shl);
}

}  // namespace

Expr apply_wrapping(Emitter& emit, OpKind kind, Exprs operands) {
  const DType dtype = operands[0].dtype();
  const auto has_dtype = [&](const Expr& each) { return each.value && each.dtype() == dtype; };
  if (!can_overflow(kind, dtype) || !std::ranges::all_of(operands, has_dtype))
    return emit.apply(kind, operands);
  for (Expr& operand : operands)
    operand = operand.to(dtype == DType::I32 ? DType::U32 : DType::U64);
  return emit.apply(kind, operands).to(dtype);
}

bool Indices::has(const Op* op) {
  Value* result = op->result();
  if (!can_overflow(op->kind, result->dtype())) return false;
  const bool is_bounded =
      result->type.is_scalar() ? integers_.is_index(result) : lanes_.of(result).has_value();
  return is_bounded || only_addresses(result);
}

// The checks of bounds have their own, exact arithmetic.
bool Indices::only_addresses(const Value* value) {
  if (const auto found = only_addresses_.find(value); found != only_addresses_.end())
    return found->second;
  return only_addresses_[value] = std::ranges::all_of(uses_.of(value), [&](Op* user) {
           if (is_box_access(user)) return BoxAccess{user}.value() != value;
           if (user->is(OpKind::Gather, OpKind::Scatter))
             return IndexedAccess{user}.value() != value;
           return user->is(OpKind::Add, OpKind::Sub, OpKind::Mul, OpKind::Arrange) &&
                  only_addresses(user->result());
         });
}

}  // namespace tile
