// The adjoints of the ops on tiles that have no blocks.
#include <numbers>

#include "codegen/gradient/reverse/picks.h"
#include "codegen/gradient/reverse/pointwise_rules.h"
#include "codegen/gradient/reverse/scans.h"
#include "codegen/gradient/reverse/sweep.h"

namespace tile::gradient {
namespace {

using enum OpKind;

// Such a factor is 0 only where it does not vary, so a product can be divided by it.
bool is_reciprocal(const Value* x) {
  const Op* op = x->op;
  if (op && op->is(Arrange)) return is_reciprocal(op->operand(0));
  if (op && op->is(Select)) {
    return (is_constant(op->operand(1)) && is_reciprocal(op->operand(2))) ||
           (is_constant(op->operand(2)) && is_reciprocal(op->operand(1)));
  }
  return op && op->is(Div) && is_constant(op->operand(0));
}

// Spreads what was reduced along `dim`.
Ints spreading(const Type& type, int64_t dim) {
  return mapped(ascending(type.rank()),
                [&](int64_t each) { return each == dim ? -1 : each - int64_t{each > dim}; });
}

// The lanes that a reduction's operand has before its mask.
Conditions unmasked_lanes(const Value* operand) {
  Conditions found;
  for (; operand->defined_by(Mask); operand = operand->op->operand(0))
    found.push_back({operand->op->operand(1), {operand->op->attributes.integer("dim")}});
  return found;
}

// 1 for each lane that holds the extreme, or for the first of them, as its {ties} say. One that is
// `joint` with an earlier reduction counts the lanes that each of its own stands for.
Expr winners(Builder& b, const Op* op, Value* extreme, DType dtype) {
  Value* x = op->operand(0);
  const int64_t dim = op->attributes.integer("dim");
  const Ints spread = spreading(x->type, dim);
  const Expr own{&b, x};
  const std::string ties = op->attributes.has("ties") ? op->attributes.text("ties") : "";
  Expr hit = equal(own, {&b, b.arrange(extreme, spread, x->type.shape)});
  if (ties == "first") hit = hit | is_nan(own);
  hit = hit & Expr{&b, test_of(b, unmasked_lanes(x), x->type.shape)};
  if (ties == "first") {
    const Expr place{&b, lane_indices(b, x->type.shape, dim, DType::I32)};
    hit = equal(place, {&b, b.arrange(b.reduce(select(hit, place, INT32_MAX).value, dim, Min),
                                      spread, x->type.shape)});
  }
  while (x->defined_by(Mask) || x->defined_by(Select)) x = x->op->operand(x->op->is(Mask) ? 0 : 1);
  const Op* earlier = ties == "joint" ? x->defined_by(Reduce) : nullptr;
  if (!earlier) return hit.to(dtype);
  return select(
      hit,
      {&b, b.reduce(winners(b, earlier, x, dtype).value, earlier->attributes.integer("dim"), Add)},
      0);
}

}  // namespace

// A uniform factor joins the adjoint's own, so that a chain of them costs one product.
bool Sweep::through_linear(Builder& b, const Op* op, const Adjoint& d, Adjoints& adjoints) {
  const auto pass = [&](size_t i, const Adjoint& adjoint) {
    give(b, adjoints, op->operand(i), adjoint);
  };
  const DType dtype = wide(op->result()->dtype());
  switch (op->kind) {
    case Cast: pass(0, d); return true;
    case Neg: pass(0, d.times(b, b.real(-1))); return true;
    case Add:
    case Sub:
      pass(0, d);
      pass(1, op->is(Add) ? d : d.times(b, b.real(-1)));
      return true;
    case Select: {
      Value* test = primal_(op->operand(0));
      pass(1, d.where(conditions_of(test, true)));
      pass(2, d.where(conditions_of(b.apply(Not, {test}), true)));
      return true;
    }
    case Exp2: {
      Value* y = stored_result(b, op);
      Value* product = b.mul(b.cast(d.value, dtype), b.cast(y ? y : primal_(op->result()), dtype));
      pass(0, d.with(product).times(b, b.real(std::numbers::ln2, dtype)));
      return true;
    }
    default: return false;
  }
}

void Sweep::through_pointwise(Builder& b, const Op* op, const Adjoint& d, Adjoints& adjoints) {
  if (through_linear(b, op, d, adjoints)) return;
  const DType dtype = wide(op->result()->dtype());
  const auto widened = [&](Value* x) { return Expr{&b, b.cast(x, dtype)}; };
  Value* stored = stored_result(b, op);
  if (const Op* row = op->is(Div) ? op->operand(1)->defined_by(Arrange) : nullptr; row && !stored) {
    // A row's reciprocal spares each lane two divisions.
    const Expr inverse = 1 / widened(primal_(row->operand(0)));
    const Expr scaled =
        widened(d.value) *
        Expr{&b, b.arrange(inverse.value, row->attributes.ints("dims"), row->result()->type.shape)};
    give(b, adjoints, op->operand(0), d.with(scaled.value));
    if (!is_active(op->operand(1))) return;
    const Adjoint sum =
        summed_over_spread(b, row, d.with((scaled * widened(primal_(op->operand(0)))).value));
    return give(b, adjoints, row->operand(0), sum.with((-widened(sum.value) * inverse).value));
  }
  Point at{widened(d.value), mapped(primal_(op->operands), widened),
           widened(stored ? stored : primal_(op->result())), 0};
  for (; at.by < op->operands.size(); ++at.by) {
    Value* operand = op->operand(at.by);
    if (!is_active(operand)) continue;
    const Expr other = at.x[op->operands.size() == 2 ? 1 - at.by : 0];
    const bool scales = op->is(Mul) || (op->is(Div) && at.by == 0);
    // What is the same along a row is taken out of the row's sum.
    const bool divides =
        (op->is(Div) && at.by == 1) || (stored && op->is(Mul) && is_reciprocal(operand));
    const Op* spread = operand->defined_by(Arrange);
    if (scales && is_uniform(op->operand(1 - at.by))) {
      give(b, adjoints, operand, d.times(b, (op->is(Mul) ? other : 1 / other).value));
    } else if (divides && spread) {
      const Adjoint sum = summed_over_spread(b, spread, d.with((at.g * at.y).value));
      const Expr quotient = widened(sum.value) / widened(primal_(spread->operand(0)));
      give(b, adjoints, spread->operand(0), sum.with((op->is(Div) ? -quotient : quotient).value));
    } else {
      give(b, adjoints, operand, d.with(pull_back(*op, at).value));
    }
  }
}

void Sweep::through_reduce(Builder& b, const Op* op, const Adjoint& d, Adjoints& adjoints) {
  Value* from = op->operand(0);
  const int64_t dim = op->attributes.integer("dim");
  const DType dtype = wide(from->dtype());
  const auto spread = [&](const Adjoint& row) {
    return arranged(b, row, spreading(from->type, dim), from->type.shape);
  };
  // The factor costs less on the row than on its lanes.
  const Adjoint row{d.plain(b, dtype, [](const Condition&) { return false; }), nullptr, d.live};
  if (combine_of(op) == Add) return give(b, adjoints, from, spread(row));
  if (combine_of(op) == Mul) {
    const Adjoint all = spread(row);
    const Expr others = product_of_others(b, b.cast(primal_(from), dtype), dim,
                                          kernel_.lanes(from->type.shape[dim]));
    return give(b, adjoints, from, all.with((others * Expr{&b, all.value}).value));
  }

  Op* again = b.reduce(primal_(from), dim, combine_of(op))->op;
  again->attributes = op->attributes;
  const Expr shares = winners(b, again, again->result(), dtype);
  const Adjoint each =
      spread(row.with(b.apply(Div, {row.value, b.reduce(shares.value, dim, Add)})));
  give(b, adjoints, from, each.with((Expr{&b, each.value} * shares).value));
}

void Sweep::through_dot(Builder& b, const Op* op, Adjoint d, Adjoints& adjoints) {
  give(b, adjoints, op->operand(2), d);
  // Without its factor, it might leave the range of f16.
  if (op->operand(0)->dtype() == DType::F16 && d.value->dtype() != DType::F16)
    d = {d.plain(b, DType::F32, [](const Condition&) { return false; }), nullptr, d.live};
  const DType dtype = is_float8(op->operand(0)->dtype()) ? DType::BF16 : op->operand(0)->dtype();
  const int64_t rank = op->result()->type.rank();
  const auto is_mixed = [&](const Condition& each) {
    return each.follows(rank - 1) && each.follows(rank - 2);
  };
  Value* incoming = b.cast(zeroed(b, d.value, filtered(d.live, is_mixed)), dtype);
  // The right operand's first: what is summed over a loop around the dot then comes last.
  for (const size_t side : {1, 0}) {
    Value* operand = op->operand(side);
    if (!is_active(operand)) continue;
    const int64_t summed = side == 0 ? rank - 1 : rank - 2;
    const Conditions along = filtered(
        d.live, [&](const Condition& each) { return each.follows(summed) && !is_mixed(each); });
    Value* own = zeroed(b, incoming, along);
    Value* other = transposed(b, zeroed(b, b.cast(primal_(op->operand(1 - side)), dtype), along));
    const Type type = operand->type.with(op->result()->dtype());
    Values factors = side == 0 ? Values{own, other} : Values{other, own};
    factors.push_back(filled(b, type, 0));
    const Conditions rest =
        filtered(d.live, [&](const Condition& each) { return !each.follows(summed); });
    give(b, adjoints, operand, {b.value(Dot, factors, type, op->attributes), d.factor, rest});
  }
}

void Sweep::through_sort(Builder& b, const Op* op, const Adjoint& d, Adjoints& adjoints) {
  const int64_t dim = op->attributes.integer("dim");
  const Type& type = op->operand(0)->type;
  Ints kept = ascending(type.rank());
  kept[dim] = -1;
  Values indices(type.rank(), nullptr);
  indices[dim] = b.apply(And, primal_(op->result(1)), kPaddingBit - 1);
  give(b, adjoints, op->operand(0), put_back(b, kernel_, type, indices, kept, d));
}

}  // namespace tile::gradient
