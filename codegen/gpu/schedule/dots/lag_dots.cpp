// Each iteration is cut into an early part and a late part: the dependent dots, what only they
// need, and what follows from them. Attention's loop
//
//   for j:  s = q @ k[j];  p, alpha = softmax(s);  acc = acc * alpha + p @ v[j]
//
// becomes
//
//   s = q @ k[0];  p, alpha = softmax(s)
//   for j > 0:  s = q @ k[j];  acc = acc * alpha + p @ v[j - 1];  p, alpha = softmax(s)
//   acc = acc * alpha + p @ v[last]
//
// so that the softmax waits for the first dot alone. Values that cross the cut are carried.
#include <algorithm>
#include <unordered_set>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

class Lagger {
 public:
  explicit Lagger(Op* op) : loop_{op}, body_(op->body()), ops_(body_.snapshot()), uses_(body_) {
    ops_.pop_back();
  }

  void run() {
    if (!find_late_ops()) return;
    adopt_suppliers();
    if (!find_crossing_values()) return;
    Builder builder = Builder::before(loop_.op);
    Values initial = loop_.initials();
    const Op* guard = builder.branch(
        builder.less(loop_.begin(), loop_.end()),
        [&](Builder& inside) { return build_pipeline(inside, initial); },
        [&](Builder&) { return initial; });
    replace_op(loop_.op, guard->result_values());
  }

 private:
  // Whether, within one iteration, an operand of `later` other than its accumulator needs `wgmma`.
  bool feeds(const Op* wgmma, const Op* later) const {
    std::unordered_set<const Value*> reached{wgmma->result()};
    const auto is_reached = [&](const Value* value) { return reached.contains(value); };
    for (const Op* op : ops_) {
      if (std::ranges::none_of(all_operands(op), is_reached)) continue;
      for (const Value* result : op->result_values()) reached.insert(result);
    }
    return is_reached(later->operand(0)) || is_reached(later->operand(1));
  }

  bool is_late(const Value* value) const {
    if (value->op) return late_.contains(value->op);
    return value->owner == &body_ && value->index() > 0 &&
           late_.contains(loop_.yielded(value->index() - 1)->op);
  }

  bool find_late_ops() {
    const auto wgmmas = filtered(ops_, [](const Op* op) { return op->is(OpKind::Wgmma); });
    std::vector<const Op*> leading;
    for (const Op* wgmma : wgmmas) {
      if (std::ranges::any_of(wgmmas, [&](const Op* other) { return feeds(wgmma, other); })) {
        last_early_wgmma_ = leading.emplace_back(wgmma);
      } else if (std::ranges::any_of(wgmmas,
                                     [&](const Op* other) { return feeds(other, wgmma); })) {
        late_.insert(wgmma);
      }
    }
    for (size_t before = 0; before != late_.size();) {
      before = late_.size();
      for (const Op* op : ops_) {
        const auto late = [&](const Value* value) { return is_late(value); };
        if (std::ranges::any_of(all_operands(op), late)) late_.insert(op);
      }
    }
    for (size_t i = 0; i < loop_.carried_count(); ++i) {
      if (is_late(loop_.yielded(i)) != is_late(loop_.carried(i))) return false;
    }
    return !late_.empty() && std::ranges::all_of(late_, [&](const Op* op) {
      return op->blocks.empty() && !has_effect(op, kReads | kWrites | kPinned) &&
             !contains(leading, op);
    });
  }

  // Shared tiles cannot be carried, and a broadcast is cheaper to carry before it is made.
  void adopt_suppliers() {
    const auto late = [&](const Op* user) { return late_.contains(user); };
    for (auto op = ops_.rbegin(); op != ops_.rend(); ++op) {
      const bool follows_users = (*op)->is(OpKind::Take, OpKind::Stage, OpKind::Arrange);
      if (!follows_users || !std::ranges::all_of(uses_.of((*op)->result()), late)) continue;
      late_.insert(*op);
      if (!(*op)->is(OpKind::Take)) continue;
      for (const Op* fill : uses_.of((*op)->operand(0))) late_.insert(fill);
    }
  }

  bool find_crossing_values() {
    for (const Op* op : ops_) {
      if (!late_.contains(op)) continue;
      for (Value* operand : op->operands) {
        if (operand->block() != &body_ || is_late(operand)) continue;
        if (operand->type.kind != TypeKind::Tile) return false;
        Values& list = operand->defined_by(OpKind::Constant) ? constants_ : crossing_;
        if (!contains(list, operand)) list.push_back(operand);
      }
    }
    return true;
  }

  // The state between iterations is the carried values, and then the crossing ones. Copies the
  // early part of iteration `index`, unless that is null, and the late part of the one before, if
  // asked.
  Values build_step(Builder& builder, Value* index, bool with_late, const Values& state) const {
    const size_t carried = loop_.carried_count();
    ValueMap early;
    ValueMap late;
    early.set(loop_.index(), index);
    for (size_t i = 0; i < carried; ++i) {
      (is_late(loop_.carried(i)) ? late : early).set(loop_.carried(i), state[i]);
    }
    const auto build_late = [&] {
      for (size_t i = 0; i < crossing_.size(); ++i) late.set(crossing_[i], state[carried + i]);
      for (const Value* constant : constants_) clone(builder, constant->op, late);
      for (const Op* op : ops_) {
        if (late_.contains(op)) clone(builder, op, late);
      }
    };
    for (const Op* op : ops_) {
      if (index && !late_.contains(op)) clone(builder, op, early);
      if (with_late && op == last_early_wgmma_) build_late();
    }
    Values next;
    for (size_t i = 0; i < carried; ++i) {
      const bool lags = is_late(loop_.carried(i));
      const bool advances = lags ? with_late : index != nullptr;
      next.push_back(advances ? (lags ? late : early)(loop_.yielded(i)) : state[i]);
    }
    if (index) std::ranges::copy(early(crossing_), std::back_inserter(next));
    return next;
  }

  Values build_pipeline(Builder& builder, const Values& initial) const {
    const Values first = build_step(builder, loop_.begin(), false, initial);
    const Op* steady =
        builder.loop(builder.add(loop_.begin(), loop_.step()), loop_.end(), loop_.step(), first,
                     [&](Builder& inside, Value* index, const Values& state) {
                       index->name = loop_.index()->name;
                       return build_step(inside, index, true, state);
                     });
    return build_step(builder, nullptr, true, steady->result_values());
  }

  ForOp loop_;
  Block& body_;
  std::vector<Op*> ops_;  // Without the yield.
  Uses uses_;
  std::unordered_set<const Op*> late_;
  const Op* last_early_wgmma_ = nullptr;
  Values crossing_;
  Values constants_;
};

}  // namespace

void lag_dots(Function& function) {
  for (Op* loop : find_all(*function.body, is_innermost_loop)) {
    if (!ForOp{loop}.is_while()) Lagger(loop).run();
  }
}

}  // namespace tile
