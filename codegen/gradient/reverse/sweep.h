// Builds the backward loops after the forward ones, in the same function.
//
// A block is *replayed*: its values are computed again, or loaded where they were saved. Then its
// ops are taken from the last to the first, and each hands the adjoint of its result to its
// operands. What is never used of a replay is dead code.
#pragma once

#include <map>

#include "codegen/analysis/accumulation.h"
#include "codegen/analysis/effects.h"
#include "codegen/gradient/reverse/adjoint.h"
#include "codegen/gradient/reverse/reverse.h"
#include "codegen/ir/rewrite.h"

namespace tile::gradient {

// Whether running the op again might give other results.
bool is_unrepeatable(const Op* op, const Effects& kernel);
// The store of the same block that a load reads back; null if there is none.
const Op* store_behind(const Op* load);
// Whether it is a frozen loop whose sums the backward pass may divide by one of them.
bool may_be_normalised(const Op* op);

// The adjoints that one block has so far for values of the forward pass, in a repeatable order.
class Adjoints {
 public:
  // `adjoint` has the value's shape, or that of the op which spread it from a scalar.
  void add(Builder& b, Value* value, const Adjoint& adjoint);
  std::optional<Adjoint> take(const Value* value);
  Values values() const;

 private:
  Values order_;
  std::unordered_map<const Value*, Adjoint> by_value_;
};

// What the adjoint of a write does to the gradient of its tensor, besides reading it.
enum class Overwrite : uint8_t {
  Nothing,
  Clears,  // The old contents matter to others, who must get none of the gradient.
  Claims,  // Programs may store the same value to one place, and only one may have its gradient.
};
Overwrite overwrite_of(const Kernel& kernel, const Surroundings& around, Op* write);
// Has each read of a view that host code expanded stay in place along the new dimensions, so that
// its sum is that of a broadcast.
void collapse_expanded(Kernel& kernel);
// Whether the trips of a loop see each other through memory, and so go backwards.
bool is_ordered(const Kernel& kernel, const Surroundings& around, Op* loop);

class Sweep {
 public:
  Sweep(Kernel& kernel, const Surroundings& around);
  // The forward loops are gone afterwards.
  void run();

 private:
  // ---- sweep.cpp ----
  Values replay(Builder& b, const Block& block);
  void replay(Builder& b, Op* op);
  // After a replay. What is left in `adjoints` is for the block's arguments and for outer values.
  void go_back(Builder& b, const Block& block, Adjoints& adjoints);
  void go_back(Builder& b, Op* op, Adjoints& adjoints);
  void give(Builder& b, Adjoints& adjoints, Value* value, const Adjoint& adjoint) const;
  bool is_active(const Value* value) const { return active_.contains(value); }

  // ---- tile_rules.cpp ----
  void through_pointwise(Builder& b, const Op* op, const Adjoint& d, Adjoints& adjoints);
  bool through_linear(Builder& b, const Op* op, const Adjoint& d, Adjoints& adjoints);

  void through_reduce(Builder& b, const Op* op, const Adjoint& d, Adjoints& adjoints);
  void through_dot(Builder& b, const Op* op, Adjoint d, Adjoints& adjoints);
  void through_sort(Builder& b, const Op* op, const Adjoint& d, Adjoints& adjoints);

  // ---- scans.cpp ----
  void through_scan(Builder& b, const Op* op, Adjoints& adjoints);
  Adjoints through_combine(Builder& b, const Op* op, const Values& arguments, Adjoints seeds);

  // ---- memory.cpp ----
  void through_read(Builder& b, Op* op, Adjoint d);
  void through_write(Builder& b, Op* op, Adjoints& adjoints);
  Value* gradient_of(Value* tensor);
  bool has_gradient(const Op* access) const;
  void find_stored_results();
  // As the forward pass stored it, where that spares a loop; else null.
  Value* stored_result(Builder& b, const Op* op);

  // ---- control.cpp ----
  void through_branch(Builder& b, const Op* op, Adjoints& adjoints);
  void through_loop(Builder& b, ForOp loop, Adjoints& adjoints);
  enum class Carried : uint8_t { Other, Sum, RelativeSum };  // The last is to a frozen maximum.
  void through_sums(Builder& b, ForOp loop, const std::vector<Carried>& roles, Adjoints& adjoints);
  // Has the new loop add up what its trips give to outer values.
  void sum_over_trips(Builder& b, Op* made, Adjoints& inner, Adjoints& adjoints);
  bool is_linear_in_a_load(const Value* value) const;

  // ---- recurrences.cpp ----
  class Recurrence;
  void through_recurrence(Builder& b, ForOp loop, Adjoints& adjoints);

  // ---- online.cpp ----
  void normalise(Builder& b, ForOp loop);
  void through_online(Builder& b, ForOp loop, Adjoints& adjoints);

  Kernel& kernel_;
  const Surroundings& around_;
  Effects effects_;
  Uses uses_;
  ValueSet active_;
  ValueSet varying_;  // The buffers, once the kernel has run.
  ValueMap primal_;   // From the forward pass's values to those of the latest replay.
  std::map<const Value*, Value*> gradients_;
  std::map<const Op*, Op*> stores_of_results_;

  // The final maximum of a frozen loop, and the log2 of what its sums were divided by, or null.
  struct Gauge {
    Value* peak;
    Value* log_total;
  };
  std::map<const Value*, Gauge> gauges_;  // By the loop's result.
  // While such a loop is reversed: what stands for each maximum, and is added in each exponential.
  std::map<const Value*, Value*> peaks_;
  std::map<const Op*, std::function<Value*(Builder&)>> corrections_;
};

}  // namespace tile::gradient
