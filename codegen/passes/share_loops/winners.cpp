#include "codegen/passes/share_loops/winners.h"

#include "codegen/ir/formula.h"

namespace tile {

Standing record_standing(ForOp loop, size_t best, std::vector<Accumulator>& accumulators) {
  const auto [test, candidate] = *accumulators[best].contest;
  Block& body = loop.op->body();
  const auto carry = [&](Value* initial, Value* won, const char* name) {
    loop.op->operands.push_back(initial);
    loop.op->add_result(initial->type, name);
    Value* kept = body.add_argument(initial->type, name);
    Value* next = Builder::before(body.last()).select(test->result(), won, kept);
    body.last()->operands.push_back(next);
    accumulators.push_back({.best = best, .best_dims = ascending(initial->type.rank())});
    return accumulators.size() - 1;
  };
  Standing standing{accumulators[best].best ? best : carry(loop.initial(best), candidate, "score")};
  if (test->is(OpKind::Le)) {
    Builder before = Builder::before(loop.op);
    const Type type = candidate->type.with(DType::I32);
    standing.has_won = carry(before.constant({}, type), before.integer(1), "has_won");
  }
  return standing;
}

Value* find_winners(Builder& builder, const Values& parts, size_t best, const Accumulator& contest,
                    const Standing& standing, Value* live) {
  using enum OpKind;
  const Type& type = parts[best]->type;
  Ints spread = ascending(type.rank() - 1);
  spread.insert(spread.begin(), -1);
  // Folds the parts where `counts` holds, and gives that to each part.
  const auto over_parts = [&](OpKind combine, Expr counts, Expr tile) {
    const Scalar neutral = identity_of(combine, tile.dtype());
    Value* terms = builder.select(counts.value, tile.value,
                                  builder.constant(neutral, Type::scalar(tile.dtype())));
    terms = builder.value(Mask, {terms, live}, terms->type,
                          {{"dim", 0}, {"fill", to_attribute(neutral, tile.dtype())}});
    return Expr(&builder, builder.arrange(builder.reduce(terms, 0, combine), spread, type.shape));
  };
  const Expr number(&builder, lane_indices(builder, type.shape, 0, DType::I32));
  // Nothing wins any more once a maximum is NaN.
  Expr counts = number <= over_parts(Min, is_nan(Expr(&builder, parts[best])), number);
  if (standing.has_won)
    counts = counts & (equal(number, 0) | (Expr(&builder, parts[*standing.has_won]) > 0));
  const Expr score(&builder, parts[standing.score]);
  const Expr top = over_parts(contest.combine, counts, score);
  const Expr is_beaten = contest.combine == Max ? score < top : top < score;
  return equal(number, over_parts(standing.has_won ? Max : Min, counts & ~is_beaten, number)).value;
}

}  // namespace tile
