// An inner loop whose trips are independent is a dimension of the grid that the user did not spell:
//
//   grid h { for m in 0, M, 64 { body } }    becomes    grid h, j { m = 64 * j; body }
//
// That is done where the grid alone would leave the device idle. Where fewer programs will do, or
// only the device knows the bounds, each program keeps a run of the trips instead.
//
// On a GPU it is also done, however large the grid, for trips that each hold a loop of dots. They
// mostly read the same operands, which L2 keeps only if they run at the same time. If their number
// is data, the loop stays, and `map_grid` has its trips {dealt} to the blocks.
#include <algorithm>

#include "codegen/analysis/axes.h"
#include "codegen/analysis/dependence.h"
#include "codegen/analysis/overlap.h"
#include "codegen/analysis/ragged_grid.h"
#include "codegen/analysis/sharing.h"
#include "codegen/analysis/trip_counts.h"
#include "codegen/ir/formula.h"
#include "codegen/ir/rewrite.h"
#include "codegen/passes/passes.h"
#include "codegen/passes/share_loops/parts.h"

namespace tile {
namespace {

using enum OpKind;

class Joiner {
 public:
  Joiner(Function& function, const Config& config, const Target& target)
      : function_(function),
        grid_(grid_of(function)),
        top_(Builder::before(grid_)),
        sizes_(block_sizes_of(function, config)),
        target_(target),
        loops_(independent_loops(function)) {}

  // Whether a loop has gone, so that those inside it may follow.
  bool run() {
    if (loops_.empty()) return false;
    const ForOp loop{loops_[0]};
    const bool is_alone = loops_.size() == 1 && loop.op->parent == &grid_->body();
    const bool may_dissolve =
        is_alone && host_knows(loop) && (known_trips(loop, sizes_) > 0 || !has_own_effects());
    if (is_alone && has_heavy_trips(loop)) {
      if (may_dissolve) return dissolve(loop);
      // Any other loop with such bounds is likely the user's own way of dealing work.
      if (loop.op->attributes.has("axis") && ragged_grid(function_, loop.op)) {
        loop.op->attributes.set("dealt", 1);
        return false;
      }
    }
    const int64_t parts = programs_to_fill(function_, target_) / likely_programs(function_, sizes_);
    int64_t most_trips = 0;
    for (Op* each : loops_)
      most_trips = std::max(most_trips, likely_trips(function_, {each}, sizes_));
    if (parts <= 1) return false;
    if (may_dissolve && is_grid_known() && known_trips(loop, sizes_) && most_trips <= parts)
      return dissolve(loop);
    if (most_trips > 1) share_trips(most_trips);
    return false;
  }

 private:
  std::optional<int64_t> known(const Value* value) const { return known_integer(value, sizes_); }

  bool is_grid_known() const {
    return std::ranges::all_of(grid_->operands,
                               [&](Value* count) { return known(count).has_value(); });
  }

  bool is_shared(const Op* op) const {
    return std::ranges::any_of(loops_, [&](const Op* loop) { return op->is_within(loop); });
  }

  std::vector<Op*> own_effects() const {
    return find_all(grid_->body(), [&](Op* op) {
      return op->blocks.empty() && has_effect(op) && !is_shared(op) &&
             !op->attributes.flag("bounds");
    });
  }

  bool has_own_effects() const { return !own_effects().empty(); }

  // Unless each would load again what they now load once.
  bool has_heavy_trips(ForOp loop) const {
    const auto holds_dots = [](Op* op) { return op->is(For) && has_dots(op->body()); };
    const auto loads_matrix = [&](Op* op) {
      return op->is(Load, Gather) && op->result()->type.rank() > 1 && !is_shared(op);
    };
    return target_.is_gpu && has_op(loop.op->body(), holds_dots) &&
           !has_op(grid_->body(), loads_matrix);
  }

  void leave_effects_to_first(Value* index) const {
    for (Op* op : own_effects()) {
      if (!op->is(Assert)) put_under(Builder::before(op).apply(Eq, index, 0), {op});
    }
  }

  Value* trips_on_host(ForOp loop) {
    const Values bounds =
        mapped(loop.op->operands, [&](Value* bound) { return hoisted(top_, bound, grid_); });
    return trip_count(top_, bounds[0], bounds[1], bounds[2]);
  }

  bool dissolve(ForOp loop) {
    Value* trip =
        extend_grid(grid_, trips_on_host(loop), "trip", loop.op->attributes.integer("axis", -1));
    leave_effects_to_first(trip);
    Builder builder = Builder::before(loop.op);
    Value* index = builder.add(loop.begin(), builder.mul(trip, loop.step()));
    if (index != trip) index->name = loop.index()->name;
    replace_uses(loop.index(), index);
    while (loop.op->body().ops.size() > 1) loop.op->body().ops.front()->move_before(loop.op);
    loop.op->erase();
    return true;
  }

  // The host works out how many parts the grid needs.
  void share_trips(int64_t likely) {
    Expr programs(&top_, top_.integer(1, DType::I64));
    for (Value* count : grid_->operands) programs = programs * Expr(&top_, count);
    Expr most(&top_, top_.integer(1, DType::I64));
    for (Op* loop : loops_) {
      most = max(most, host_knows({loop}) ? Expr(&top_, trips_on_host({loop})) : likely);
    }
    Value* parts = max(min(programs_to_fill(function_, target_) / max(programs, 1), most), 1)
                       .to(DType::I32)
                       .named("parts")
                       .value;
    Value* part = extend_grid(grid_, parts, "part");
    leave_effects_to_first(part);
    for (Op* loop : loops_) keep_part({loop}, part, parts);
  }

  Function& function_;
  Op* grid_;
  Builder top_;
  Ints sizes_;
  const Target& target_;
  std::vector<Op*> loops_;
};

}  // namespace

void join_loops(Function& function, const Config& config, const Target& target) {
  if (!has_op(*function.body, OpKind::For)) return;
  while (Joiner(function, config, target).run()) {
  }
}

}  // namespace tile
