// A product of fp8 tiles is scaled in each step, and that takes as long as the dot:
//
//   acc + part * row_scale * block_scale     becomes     acc + part * 1 * (row_scale * block_scale)
//
// The dot's own sum has 14 bits, so the order of two roundings to 24 does not matter. Their range
// does: a row whose scales multiply to no normal number keeps them apart, in place of the 1.
#include <limits>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/formula.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// A tile times a scalar, or times a vector that is spread over it.
struct Scaled {
  Value* tile;
  Value* factor;
  const Op* spread;  // Null for a scalar.
};

std::optional<Scaled> as_scaled(const Value* product) {
  const Op* mul = product->defined_by(OpKind::Mul);
  for (size_t i = 0; mul && i < 2; ++i) {
    Value* factor = mul->operand(i);
    const Op* spread = factor->defined_by(OpKind::Arrange);
    if (spread) factor = spread->operand(0);
    if (factor->type.rank() < 2 && !comes_from_dot(factor))
      return Scaled{mul->operand(1 - i), factor, factor->type.is_tile() ? spread : nullptr};
  }
  return std::nullopt;
}

void combine(Op* mul, const Uses& uses) {
  const auto outer = as_scaled(mul->result());
  const auto inner = outer && uses.only(outer->tile) ? as_scaled(outer->tile) : std::nullopt;
  const Op* dot = inner ? inner->tile->defined_by(OpKind::Wgmma) : nullptr;
  if (!dot || !is_float8(dot->operand(0)->dtype()) || dot->parent != mul->parent) return;
  if (inner->spread && outer->spread && inner->spread->attributes != outer->spread->attributes)
    return;
  Builder builder = Builder::before(mul);
  const Expr first{&builder, inner->factor};
  const Expr second{&builder, outer->factor};
  const Expr both = first * second;
  using Limits = std::numeric_limits<float>;
  const Expr is_normal = (abs(both) >= Limits::min()) & (abs(both) <= Limits::max());
  const Expr combines = is_normal | (equal(first, 0.0) & equal(both, 0.0));
  const Op* spread = inner->spread ? inner->spread : outer->spread;
  const auto times = [&](Value* tile, const Expr& factor) {
    return builder.mul(tile, spread ? builder.arrange(factor.value, spread->attributes.ints("dims"),
                                                      tile->type.shape)
                                    : factor.value);
  };
  Value* rarely = times(inner->tile, first.unless(combines, 1.0));
  rarely->op->attributes.set("mostly_idle", 1);
  replace_op(mul, {times(rarely, select(combines, both, second))});
}

}  // namespace

void combine_factors(Function& function) {
  const Uses uses(*function.body);
  for (Op* mul : find_all(*function.body, OpKind::Mul)) {
    if (is_in_loop(mul) && mul->result()->type.rank() == 2) combine(mul, uses);
  }
  remove_dead_code(*function.body);
}

}  // namespace tile
