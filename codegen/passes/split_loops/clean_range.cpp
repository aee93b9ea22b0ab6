#include "codegen/passes/split_loops/clean_range.h"

#include <algorithm>
#include <cmath>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/lane_values.h"
#include "codegen/analysis/overlap.h"
#include "codegen/ir/access.h"

namespace tile {
namespace {

// Whether a select mostly picks its first choice. A scalar or a constant is a fill; of two
// constants, the larger.
bool usually_true(const Op& select) {
  const auto first = constant_number(select.operand(1));
  const auto second = constant_number(select.operand(2));
  if (first && second) return std::abs(*first) <= std::abs(*second);
  return !first && select.operand(1)->type.rank() >= select.operand(2)->type.rank();
}

// Whether an `if` only adjusts some values, as a select would, and else passes them on.
bool only_adjusts(const Op& branch) {
  const Block& then = *branch.blocks[0];
  const auto does_work = [](const auto& op) {
    return has_effect(op.get()) || is_dot(op.get()) || !op->blocks.empty();
  };
  return !branch.results.empty() && branch.blocks[1]->ops.size() == 1 &&
         std::none_of(then.ops.begin(), std::prev(then.ops.end()), does_work);
}

class Finder {
 public:
  explicit Finder(ForOp loop) : loop_(loop) {}

  CleanRange run(bool also_for_accesses) {
    walk(loop_.op->body(), [&](Op* op) { clear_tile_masks(op); });
    if (range_.outcomes.empty() && !also_for_accesses) return {};
    walk(loop_.op->body(), [&](Op* op) {
      if (!is_box_access(op)) return;
      const BoxAccess box{op};
      for (int dim = 0; dim < box.rank(); ++dim) {
        attempt([&] { return settle(integers_.of(box.count(dim))).has_value(); });
      }
    });
    return range_;
  }

 private:
  void clear_tile_masks(Op* op) {
    if (op->is(OpKind::Mask)) {
      attempt([&] { return clear_mask(op); });
    } else if (op->is(OpKind::Select)) {
      make_uniform(op->operand(0), usually_true(*op));
    } else if (op->is(OpKind::Cast) && op->operand(0)->dtype() == DType::Bool) {
      make_uniform(op->operand(0), true);
    } else if (op->is(OpKind::If) && only_adjusts(*op)) {
      Op* test = op->operand(0)->op;
      if (test && varies(test->result())) attempt([&] { return clear_comparison(test, false); });
    } else if (is_indexed_access(op)) {
      make_uniform(IndexedAccess{op}.mask(), true);
    } else if (is_box_access(op) && BoxAccess{op}.mask()) {
      make_uniform(BoxAccess{op}.mask(), true);
    }
  }

  // A step that fails leaves the range as it was.
  bool attempt(const std::function<bool()>& step) {
    const CleanRange before = range_;
    const bool done = step();
    if (!done) range_ = before;
    return done;
  }

  bool clear_mask(Op* mask) {
    const auto count = settle(integers_.of(mask->operand(1)));
    if (!count) return false;
    // A count that has become fixed is for simplify to judge.
    if (!moves(*count)) return true;
    const int64_t lanes = mask->result()->type.size(mask->attributes.integer("dim"));
    return decide(mask, 0, *count - lanes);
  }

  // Returns whether the whole test was made `wanted`; a part of it may be in any case.
  bool make_uniform(Value* test, bool wanted) {
    Op* op = test->op;
    if (!op || !test->type.is_tile() || !varies(test)) return false;
    switch (op->kind) {
      case OpKind::Arrange:
      case OpKind::Convert: return make_uniform(op->operand(0), wanted);
      case OpKind::Not: return make_uniform(op->operand(0), !wanted);
      case OpKind::And:
      case OpKind::Or: {
        const bool first = make_uniform(op->operand(0), wanted);
        const bool needs_both = op->is(OpKind::And) == wanted;
        if (first && !needs_both) return true;
        return make_uniform(op->operand(1), wanted) && (first || !needs_both);
      }
      default: return attempt([&] { return clear_comparison(op, wanted); });
    }
  }

  bool clear_comparison(Op* comparison, bool wanted) {
    const auto margin = lanes_.margin(*comparison);
    if (!margin) return false;
    const Shape& shape = comparison->result()->type.shape;
    const auto room = settle(wanted ? margin->least(shape) : Affine(-1) - margin->greatest(shape));
    if (!room) return false;
    // Where only its count became fixed, the comparison may still mask lanes that the target added.
    return moves(*room) ? decide(comparison, wanted ? 1 : 0, *room) : true;
  }

  // The value in the clean range, with each minimum and maximum of the loop decided.
  std::optional<Affine> settle(const Affine& value) {
    Affine sum = value.constant;
    for (const auto& [term, factor] : value.terms) {
      const bool stays = term == loop_.index() || !varies(term);
      const auto part = stays ? integers_.of(term) : settle_extreme(term->op);
      if (!part || !Integers::can_scale(*part, factor)) return std::nullopt;
      sum = sum + *part * factor;
    }
    return sum;
  }

  // Counts are to be full: min(end - i, 64) comes to 64, and max(end - i, 0) to end - i.
  std::optional<Affine> settle_extreme(Op* op) {
    if (!op || !op->is(OpKind::Min, OpKind::Max)) return std::nullopt;
    const auto a = settle(integers_.of(op->operand(0)));
    const auto b = settle(integers_.of(op->operand(1)));
    if (!a || !b) return std::nullopt;
    const bool is_min = op->is(OpKind::Min);
    const Affine first_wins = is_min ? *b - *a : *a - *b;
    const bool first = moves(first_wins) ? moves(*a) != is_min : integers_.at_most(0, first_wins);
    if (!decide(op, first ? 0 : 1, first ? first_wins : first_wins * -1)) return std::nullopt;
    return first ? a : b;
  }

  bool decide(Op* op, int choice, const Affine& condition) {
    const auto earlier = std::ranges::find(range_.outcomes, op, &CleanRange::Outcome::op);
    if (earlier != range_.outcomes.end()) return earlier->choice == choice;
    if (!integers_.at_most(0, condition)) {
      const bool is_usable = moves(condition) && !integers_.below(condition, 0) &&
                             is_plausible_index(condition, loop_.index()->dtype());
      if (!is_usable) return false;
      range_.conditions.push_back(condition);
    }
    range_.outcomes.push_back({op, choice});
    return true;
  }

  bool moves(const Affine& value) const { return value.coefficient(loop_.index()) != 0; }

  bool varies(const Value* value) const { return is_made_in(value, loop_.op); }

  ForOp loop_;
  CleanRange range_;
  Integers integers_;
  LaneValues lanes_{integers_};
};

}  // namespace

CleanRange find_clean_range(ForOp loop, bool also_for_accesses) {
  return Finder(loop).run(also_for_accesses);
}

}  // namespace tile
