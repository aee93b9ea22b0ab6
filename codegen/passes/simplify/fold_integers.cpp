#include "codegen/passes/simplify/folds.h"

namespace tile {
namespace {

Value* constant_like(Op* op, int64_t number) {
  const Type& type = op->result()->type;
  return Builder::before(op).constant(convert({number}, DType::I64, type.dtype), type);
}

// A sum in which terms cancel, such as (i + 64) - i.
Value* fold_sum(Op* op, Integers& integers) {
  const Affine& sum = integers.of(op->result());
  if (sum.is_constant()) return constant_like(op, sum.constant);
  const auto& [term, factor] = sum.terms.front();
  const bool is_one_term = sum.terms.size() == 1 && factor == 1 && sum.constant == 0;
  return is_one_term && term != op->result() && term->type == op->result()->type ? term : nullptr;
}

Value* fold_extreme(Op* op, Integers& integers) {
  for (const size_t i : {0, 1}) {
    if (integers.at_most(integers.of(op->operand(i)), integers.of(op->operand(1 - i)))) {
      return op->operand(op->is(OpKind::Min) ? i : 1 - i);
    }
  }
  return nullptr;
}

Value* fold_equality(Op* op, Integers& integers) {
  const Affine& a = integers.of(op->operand(0));
  const Affine& b = integers.of(op->operand(1));
  const bool differ = integers.below(a, b) || integers.below(b, a);
  if (!differ && !(integers.at_most(a, b) && integers.at_most(b, a))) return nullptr;
  return constant_like(op, differ == op->is(OpKind::Ne) ? 1 : 0);
}

bool is_quotient(const Op* op) { return op->is(OpKind::Div, OpKind::FloorDiv); }

// A scalar division that rounds down, by a positive number.
Value* fold_floor_division(Op* op, Integers& integers) {
  Affine dividend = integers.of(op->operand(0));
  const Affine& by = integers.of(op->operand(1));
  if (integers.at_most(0, dividend) && integers.below(dividend, by)) {
    return is_quotient(op) ? constant_like(op, 0) : op->operand(0);
  }
  if (!by.is_constant() || by.constant <= 0) return nullptr;
  const int64_t whole = floor_div(dividend.constant, by.constant);
  if (!is_quotient(op)) {
    const bool is_fixed = integers.divisor(dividend - dividend.constant) % by.constant == 0;
    return is_fixed ? constant_like(op, dividend.constant - whole * by.constant) : nullptr;
  }
  for (auto& [term, factor] : dividend.terms) {
    if (factor % by.constant != 0) return nullptr;
    factor /= by.constant;
  }
  dividend.constant = whole;
  Builder builder = Builder::before(op);
  return dividend.build(builder, op->result()->dtype());
}

// Where a tile begins at a multiple of 64 and has 64 lanes, they all have one quotient by 128.
Value* share_quotient(Op* op, LaneValues& lanes) {
  const auto division = as_constant_division(*op);
  Value* tile = op->operand(0);
  if (!division || !tile->type.is_tile()) return nullptr;
  const auto& dividend = lanes.of(tile);
  if (!dividend) return nullptr;
  const Type& type = tile->type;
  for (int dim = 0; dim < type.rank(); ++dim) {
    if (lanes.quotient_run(tile, division->by, dim) < type.size(dim)) return nullptr;
  }
  Builder builder = Builder::before(op);
  Value* quotient =
      builder.apply(OpKind::FloorDiv, dividend->base.build(builder, type.dtype), division->by);
  if (!division->is_quotient) return builder.sub(tile, builder.mul(quotient, division->by));
  return builder.value(OpKind::Arrange, {quotient}, type, {{"dims", Ints(type.rank(), -1)}});
}

Value* fold_division(Op* op, Facts& facts) {
  const bool marked = op->attributes.flag("natural");
  if (!marked && !facts.lanes.is_at_least(op->operand(1), 1)) return nullptr;
  const bool natural = marked || facts.lanes.is_at_least(op->operand(0), 0);
  const bool floors = natural || op->is(OpKind::FloorDiv, OpKind::Mod);
  if (floors && op->result()->type.is_scalar()) {
    if (Value* folded = fold_floor_division(op, facts.integers)) return folded;
  }
  if (marked || !natural) return nullptr;
  return Builder::before(op).value(is_quotient(op) ? OpKind::Div : OpKind::Rem, op->operands,
                                   op->result()->type, {{"natural", 1}});
}

}  // namespace

Value* fold_integers(Op* op, Facts& facts) {
  if (!is_index_dtype(op->operands.back()->dtype())) return nullptr;
  if (Value* shared = share_quotient(op, facts.lanes)) return shared;
  const bool is_scalar = op->result()->type.is_scalar();
  switch (op->kind) {
    case OpKind::Add:
    case OpKind::Sub:
    case OpKind::Neg: return is_scalar ? fold_sum(op, facts.integers) : nullptr;
    case OpKind::Min:
    case OpKind::Max: return is_scalar ? fold_extreme(op, facts.integers) : nullptr;
    case OpKind::Eq:
    case OpKind::Ne: return is_scalar ? fold_equality(op, facts.integers) : nullptr;
    case OpKind::Lt:
    case OpKind::Le: {
      const auto holds = facts.lanes.decide(*op);
      return holds ? constant_like(op, *holds ? 1 : 0) : nullptr;
    }
    case OpKind::Div:
    case OpKind::Rem:
    case OpKind::FloorDiv:
    case OpKind::Mod: return fold_division(op, facts);
    default: return nullptr;
  }
}

}  // namespace tile
