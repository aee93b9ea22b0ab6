// The loops whose trips only add up terms of their own, and so can run in parts that are combined
// afterwards. That includes a sum which is kept relative to a running maximum m:
//
//   m' = max(m, t);   v' = v * exp(r * (m - m')) + f * exp(-r * m')
//
// where t and f follow from nothing that the loop carries. v * exp(r * m) is then a plain sum, so
// parts combine as M = max(m_i) and V = sum(v_i * exp(r * (m_i - M))). An online softmax is this,
// however it is spelt: the rule follows the powers of exp(m) through products, sums and dots.
#pragma once

#include <optional>

#include "codegen/ir/rewrite.h"

namespace tile {

// The r above, for exp2: a number, times scalars that the loop does not change.
struct Rate {
  double number = 0;
  Values factors;
};

// What a loop does to one of the values that it carries.
struct Accumulator {
  OpKind combine = OpKind::Add;

  // For a sum that is relative to a maximum: which carried value that is, and for each dimension of
  // the sum that of the maximum, or -1.
  std::optional<size_t> peak;
  Ints peak_dims;
  Rate rate;

  // For such a maximum: each `max` by which the user's code raises it, with its old value, and what
  // it is multiplied by before anything is subtracted from it.
  struct Rise {
    Op* op;
    Value* old;
  };
  std::vector<Rise> rises;
  std::vector<Rate> multiples;

  // For the best value so far, a maximum or a minimum: the comparison by which a candidate wins.
  struct Contest {
    Op* test;
    Value* candidate;
  };
  std::optional<Contest> contest;
  // For what changes only when one does: which carried value is the best, and dims as above.
  std::optional<size_t> best;
  Ints best_dims;

  // Whether a trip does more with it than add to it.
  bool is_looked_at() const { return !rises.empty() || contest; }
};

// The op with which each trip joins something to a carried value that nothing else looks at.
std::optional<OpKind> accumulation_of(ForOp loop, size_t i, const Uses& uses);
// The same, unless each trip rounds it, so that it cannot be done in parts.
std::optional<OpKind> plain_accumulation(ForOp loop, size_t i, const Uses& uses);

// Fills in the entries, one for each carried value, of those that take part in a contest.
void note_contests(ForOp loop, const Uses& uses, std::vector<Accumulator>& found);

// One for each carried value. Nothing if a trip looks at them in any other way.
std::optional<std::vector<Accumulator>> accumulators_of(ForOp loop);

}  // namespace tile
