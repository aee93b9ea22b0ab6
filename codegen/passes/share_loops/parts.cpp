#include "codegen/passes/share_loops/parts.h"

#include "codegen/analysis/overlap.h"
#include "codegen/analysis/trip_counts.h"
#include "codegen/ir/formula.h"
#include "codegen/ir/rewrite.h"
#include "codegen/passes/recompute.h"

namespace tile {
namespace {

// `max` and `min` also keep what can be proved about the index.
void narrow_loop(ForOp loop, Value* first, Value* count) {
  Builder builder = Builder::before(loop.op);
  const auto steps = [&](Value* trips) {
    return builder.mul(builder.cast(trips, loop.step()->dtype()), loop.step());
  };
  Value* begin = builder.add(loop.begin(), steps(first));
  loop.op->operands[1] = builder.min(loop.end(), builder.add(begin, steps(count)));
  loop.op->operands[0] = builder.max(loop.begin(), begin);
  loop.op->attributes.erase("chunks");
  loop.op->attributes.set("is_part", 1);
}

}  // namespace

Value* hoisted(Builder& builder, Value* scalar, const Op* around) {
  ValueMap map;
  return recompute(builder, scalar, map, around);
}

void keep_trip(ForOp loop, Value* number) {
  narrow_loop(loop, number, Builder::before(loop.op).integer(1));
}

void keep_part(ForOp loop, Value* part, Value* parts) {
  Builder builder = Builder::before(loop.op);
  const Expr trips(&builder, trip_count(builder, loop));
  const Expr own = Expr(&builder, part).to(trips.dtype());
  const Expr each = trips / Expr(&builder, parts).to(trips.dtype());
  const Expr spare = trips % Expr(&builder, parts).to(trips.dtype());
  narrow_loop(loop, (own * each + min(own, spare)).value,
              (each + (own < spare).to(trips.dtype())).value);
}

void start_once(ForOp loop, size_t i, OpKind combine, Value* is_first) {
  if (combine != OpKind::Add && combine != OpKind::Mul) return;
  Builder builder = Builder::before(loop.op);
  Value*& initial = loop.initial(i);
  Value* neutral = builder.constant(identity_of(combine, initial->dtype()), initial->type);
  if (constant_number(initial) != constant_number(neutral))
    initial = builder.select(is_first, initial, neutral);
}

Op* put_under(Value* condition, const std::vector<Op*>& ops) {
  const auto nothing = [](Builder&) { return Values{}; };
  Op* branch = Builder::before(ops.at(0)).branch(condition, nothing, nothing);
  for (Op* op : ops) op->move_before(branch->body().last());
  return branch;
}

Value* extend_grid(Op* grid, Value* count, const std::string& name, int64_t axis) {
  if (grid->attributes.has("axes")) {
    Ints axes = grid->attributes.ints("axes");
    axes.push_back(axis);
    grid->attributes.set("axes", axes);
  }
  grid->operands.push_back(count);
  return grid->body().add_argument(count->type, name);
}

}  // namespace tile
