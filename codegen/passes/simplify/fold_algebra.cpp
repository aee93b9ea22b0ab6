#include <algorithm>
#include <cmath>

#include "codegen/passes/simplify/folds.h"

namespace tile {
namespace {

Value* evaluate_constants(Op* op) {
  if (op->is(OpKind::Bitcast) || !std::ranges::all_of(op->operands, is_constant)) return nullptr;
  const auto operands = mapped(op->operands, [](const Value* x) { return value_of(x->op); });
  const Type& type = op->result()->type;
  const Scalar result = evaluate(op->kind, op->operands.back()->dtype(), type.dtype, operands);
  return Builder::before(op).constant(result, type);
}

// Whether a cast keeps every value.
bool widens(DType from, DType to) {
  const bool same_kind = (is_float(from) && is_float(to)) || (is_int(from) && is_int(to));
  return from == DType::Bool || (same_kind && bytes_of(to) > bytes_of(from));
}

bool is_float_identity(OpKind kind, const Value* operand) {
  const auto number = constant_number(operand);
  if (!number || !is_float(operand->dtype())) return false;
  switch (kind) {
    case OpKind::Mul:
    case OpKind::Div: return *number == 1;
    // -0 + 0 is 0, so adding 0 is not one.
    case OpKind::Add: return *number == 0 && std::signbit(*number);
    case OpKind::Sub: return *number == 0 && !std::signbit(*number);
    default: return false;
  }
}

// An existing value that the op equals, in each lane. Its type may be another.
Value* equal_value(const Op& op) {
  Value* a = op.operands.front();
  Value* b = op.operands.back();
  if (Value* same = fold_identity(op.kind, op.operands)) return same;
  if (is_float_identity(op.kind, b)) return a;
  const Op* twice = a->defined_by(op.kind);
  switch (op.kind) {
    case OpKind::Min:
    case OpKind::Max:
    case OpKind::And:
    case OpKind::Or: return a == b ? a : nullptr;
    case OpKind::Select:
      if (constant_int(op.operand(1)) == 1 && constant_int(b) == 0) return a;
      return op.operand(1) == b ? b : nullptr;
    case OpKind::Neg:
    case OpKind::Not: return twice ? twice->operand(0) : nullptr;
    case OpKind::Cast:
    case OpKind::Bitcast:
      if (a->dtype() == op.result()->dtype()) return a;
      if (!twice) return nullptr;
      return op.is(OpKind::Bitcast) || widens(twice->operand(0)->dtype(), a->dtype())
                 ? twice->operand(0)
                 : nullptr;
    default: return nullptr;
  }
}

// (x + 1) + 2 is x + 3, and (x * 2) * 3 is x * 6, even where they wrap.
Value* merge_constants(Op* op) {
  if (!op->is(OpKind::Add, OpKind::Mul) || !is_int(op->result()->dtype())) {
    return nullptr;
  }
  const Op* inner = op->operand(0)->defined_by(op->kind);
  if (!inner || !is_constant(op->operand(1)) || !is_constant(inner->operand(1))) return nullptr;
  Builder builder = Builder::before(op);
  Value* merged = builder.apply(op->kind, {inner->operand(1), op->operand(1)});
  return builder.value(op->kind, {inner->operand(0), merged}, op->result()->type);
}

}  // namespace

Value* fold_algebra(Op* op) {
  if (Value* constant = evaluate_constants(op)) return constant;
  if (has_trait(op->kind, kCommutes) && is_constant(op->operand(0))) {
    std::swap(op->operands[0], op->operands[1]);
  }
  const Type& type = op->result()->type;
  if (Value* same = equal_value(*op)) {
    if (same->type == type) return same;
    if (is_constant(same) && same->dtype() == type.dtype) {
      return Builder::before(op).value(OpKind::Constant, {}, type, same->op->attributes);
    }
  }
  return merge_constants(op);
}

}  // namespace tile
