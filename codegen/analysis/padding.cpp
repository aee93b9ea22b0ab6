#include "codegen/analysis/padding.h"

#include <cmath>

#include "codegen/ir/access.h"

namespace tile {
namespace {

// Zero, in any dtype.
constexpr Scalar kZero{};

}  // namespace

Padding::Known Padding::of(Value* value, int64_t dim, Value* count) {
  if (is_constant(value)) return value_of(value->op);
  if (!value->op || !value->type.is_tile() || dim < 0) return std::nullopt;
  const std::tuple key(value, dim, count);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  return known_[key] = of_result(value->op, dim, count);
}

Value* Padding::start_of(Value* value, int64_t dim, Scalar fill) {
  Value* count = count_behind(value, dim);
  return count && of(value, dim, count) == fill ? count : nullptr;
}

bool Padding::is_covered(Value* live, Value* count) {
  return live == count || integers_.at_most(integers_.of(live), integers_.of(count));
}

Padding::Known Padding::zero_if_off(Value* mask, int64_t dim, Value* count) {
  return mask && of(mask, dim, count) == kZero ? Known(kZero) : std::nullopt;
}

Padding::Known Padding::of_result(Op* op, int64_t dim, Value* count) {
  switch (op->kind) {
    case OpKind::Load: {
      const BoxAccess load{op};
      return is_covered(load.count(dim), count) ? kZero : zero_if_off(load.mask(), dim, count);
    }
    case OpKind::Gather: return zero_if_off(IndexedAccess{op}.mask(), dim, count);
    case OpKind::Arrange: return of(op->operand(0), op->attributes.ints("dims")[dim], count);
    case OpKind::Convert: return of(op->operand(0), dim, count);
    case OpKind::Mask: {
      const Scalar fill = fill_of(op);
      const bool fills = op->attributes.integer("dim") == dim && is_covered(op->operand(1), count);
      return fills || of(op->operand(0), dim, count) == fill ? Known(fill) : std::nullopt;
    }
    case OpKind::Select: return of_select(*op, dim, count);
    case OpKind::Bitcast:
      return of(op->operand(0), dim, count) == kZero ? Known(kZero) : std::nullopt;
    default:
      if (is_false_past(*op, dim, count)) return kZero;
      return is_elementwise(op->kind) ? of_arithmetic(*op, dim, count) : std::nullopt;
  }
}

Padding::Known Padding::of_select(const Op& op, int64_t dim, Value* count) {
  if (const Known test = of(op.operand(0), dim, count)) {
    return of(op.operand(test == kZero ? 2 : 1), dim, count);
  }
  const Known first = of(op.operand(1), dim, count);
  return first == of(op.operand(2), dim, count) ? first : std::nullopt;
}

// Such as iota < count.
bool Padding::is_false_past(const Op& op, int64_t dim, Value* count) {
  auto room = lanes_.margin(op);
  if (!room || room->steps.at(dim) != -1) return false;
  room->base = room->base - integers_.of(count);
  return integers_.below(room->greatest(op.result()->type.shape), 0);
}

Padding::Known Padding::of_arithmetic(const Op& op, int64_t dim, Value* count) {
  const DType dtype = op.result()->dtype();
  const bool zero_decides = op.is(OpKind::And) || (op.is(OpKind::Mul) && !is_float(dtype));
  std::vector<Scalar> operands;
  for (Value* operand : op.operands) {
    const Known known = of(operand, dim, count);
    if (zero_decides && known == kZero) return kZero;
    if (known) operands.push_back(*known);
  }
  if (operands.size() < op.operands.size()) return std::nullopt;
  const DType from = op.operands.back()->dtype();
  const Scalar result = evaluate(op.kind, from, dtype, operands);
  // Machines disagree on a float that the integer cannot hold.
  if (is_float(from) && is_int(dtype) &&
      convert(result, dtype, DType::F64).as_float() != std::trunc(operands[0].as_float())) {
    return std::nullopt;
  }
  return result;
}

// Only a guess at where the padding begins, which `of` must bear out.
Value* Padding::count_behind(Value* value, int64_t dim) {
  Op* op = value->op;
  if (!op || !value->type.is_tile() || dim < 0) return nullptr;
  switch (op->kind) {
    case OpKind::Load: return BoxAccess{op}.count(dim);
    case OpKind::Arrange: return count_behind(op->operand(0), op->attributes.ints("dims")[dim]);
    case OpKind::Mask:
      return op->attributes.integer("dim") == dim ? op->operand(1)
                                                  : count_behind(op->operand(0), dim);
    default: break;
  }
  if (!is_elementwise(op->kind) || op->is(OpKind::Bitcast)) return nullptr;
  const auto [entry, is_new] = counts_.try_emplace({value, dim});
  if (is_new) entry->second = count_behind_operands(*op, dim);
  return entry->second;
}

Value* Padding::count_behind_operands(const Op& op, int64_t dim) {
  for (Value* operand : op.is(OpKind::And) ? op.operands : Values{}) {
    if (Value* count = start_of(operand, dim, kZero)) return count;
  }
  Value* common = nullptr;
  for (Value* operand : op.operands) {
    if (operand->defined_by(OpKind::Constant)) continue;
    Value* count = count_behind(operand, dim);
    if (!count || (common && !is_same_count(common, count))) return nullptr;
    common = count;
  }
  return common;
}

bool is_same_count(const Value* a, const Value* b) {
  return a == b || (a && b && constant_int(a) && constant_int(a) == constant_int(b));
}

}  // namespace tile
