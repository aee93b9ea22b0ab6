// An {approximate} exponential is the square of one that flushes, since that root is a normal
// number even where the result is not. A scale and a row's shift then go into one FMA:
//
//   x = s * c;  m = max(x);  exp2(x - m)     becomes     m = max(s) * c;  root(s * (c/2) - m/2)^2
//
// The FMA does not round s * c as m was rounded, so for a large m they would not cancel. Such rows
// are scaled and shifted as the user wrote, in a branch that is seldom taken.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/formula.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// Up to here, the rounding of a shift stays far below that of 16 bits.
constexpr double kLargestShift = 1024;

// If the value is a tile times a scalar that its other users can do without, that product.
const Op* free_scale(Value* value, const Op* user, const Uses& uses) {
  const Op* mul = value->defined_by(OpKind::Mul);
  if (!mul || !mul->operand(1)->type.is_scalar()) return nullptr;
  const double scale = constant_number(mul->operand(1)).value_or(0);
  const auto does_without = [&](const Op* op) {
    return op == user || (op->is(OpKind::Reduce) && combine_of(op) == OpKind::Max && scale > 0 &&
                          std::isfinite(scale));
  };
  return std::ranges::all_of(uses.of(value), does_without) ? mul : nullptr;
}

void scale_after_maxima(const Op* mul, const Uses& uses) {
  for (Op* op : uses.of(mul->result())) {
    if (!op->is(OpKind::Reduce)) continue;
    op->operands = {mul->operand(0)};
    Value* scaled = Builder::after(op).mul(op->result(), mul->operand(1));
    replace_uses(op->result(), scaled);
    scaled->op->operands[0] = op->result();
  }
}

// The exponent times the rate.
Expr at_rate(const Expr& exponent, double rate, const Uses& uses) {
  const Op* sub = exponent.value->defined_by(OpKind::Sub);
  const Op* spread = sub ? sub->operand(1)->defined_by(OpKind::Arrange) : nullptr;
  // A thread has few rows, but many columns.
  if (!spread || spread->attributes.ints("dims").back() >= 0 || !uses.only(sub->result()) ||
      sub->operand(0)->type != sub->result()->type)
    return exponent * rate;
  Builder& builder = *exponent.builder;
  const auto on_rows = [&](const Expr& vector) {
    return Expr(&builder, builder.arrange(vector.value, spread->attributes.ints("dims"),
                                          sub->result()->type.shape));
  };
  const Op* mul = free_scale(sub->operand(0), sub, uses);
  if (mul) scale_after_maxima(mul, uses);
  const Expr shift(&builder, spread->operand(0));
  Expr tile(&builder, (mul ? mul : sub)->operand(0));
  if (!mul && rate == 0.5) return tile.fma(rate, on_rows(shift * -rate));

  const Expr fuses = abs(shift) <= kLargestShift;
  const auto rarely = [&](OpKind kind, const Expr& vector) {
    tile.value = builder.value(kind, {tile.value, on_rows(vector).value}, tile.value->type,
                               {{"mostly_idle", 1}});
  };
  Expr slope = rate;
  if (mul) {
    const Expr scale(&builder, mul->operand(1));
    rarely(OpKind::Mul, scale.unless(fuses, 1.0));
    slope = on_rows(select(fuses, scale * rate, scale.like(rate)));
  }
  rarely(OpKind::Sub, shift.unless(fuses, 0.0));
  return tile.fma(slope, on_rows((shift * -rate).unless(~fuses, 0.0)));
}

}  // namespace

void expand_exponentials(Function& function) {
  const auto is_approximate = [](const Op* op) {
    return op->is(OpKind::Exp, OpKind::Exp2) && op->attributes.flag("approximate");
  };
  for (Op* op : find_all(*function.body, is_approximate)) {
    Builder builder = Builder::before(op);
    const double rate = (op->is(OpKind::Exp) ? std::numbers::log2e : 1) / 2;
    const Expr exponent = at_rate({&builder, op->operand(0)}, rate, Uses(*function.body));
    Value* root =
        builder.value(OpKind::Exp2, {exponent.value}, op->result()->type, {{"flushes", 1}});
    replace_op(op, {builder.mul(root, root)});
    remove_dead_code(*function.body);
  }
}

}  // namespace tile
