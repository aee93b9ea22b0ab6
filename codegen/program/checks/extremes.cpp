#include "codegen/program/checks/extremes.h"

#include <algorithm>
#include <tuple>

namespace tile::checks {
namespace {

using Condition = LaneModel::Condition;
using Bound = std::optional<Affine>;

// Null if the place knows all of them.
Value* latest_unknown(LaneModel& model, const Place& place, const Affine& sum) {
  const auto order = [&](Value* value) {
    const LaneModel::Term& term = model.term(value);
    return std::tuple(!term.place.lanes.empty(), term.place.depth, term.latest_leaf,
                      model.integers().depth(value));
  };
  Value* latest = nullptr;
  for (const auto& [term, factor] : sum.terms) {
    if (!model.is_known(term, place) && (!latest || order(term) > order(latest))) latest = term;
  }
  return latest;
}

// What the conditions say of one term: `sign` times it is at most `limit`.
struct Limit {
  const Condition* condition;
  Value* term;
  int64_t sign;
  Affine limit;
};

std::vector<Limit> limits_at(LaneModel& model, const Place& place) {
  std::vector<Limit> limits;
  for (const Condition& condition : model.conditions()) {
    Value* term = condition.margin ? latest_unknown(model, place, *condition.margin) : nullptr;
    if (!term) continue;
    const int64_t factor = condition.margin->coefficient(term);
    Affine rest = *condition.margin - model.integers().of(term) * factor;
    if (std::abs(factor) > 1) {
      rest = model.integers().of(
          model.make(OpKind::FloorDiv, {model.make(rest), model.constant(std::abs(factor))}));
    }
    limits.push_back({&condition, term, factor > 0 ? -1 : 1, rest});
  }
  return limits;
}

// For each pair of a counter's limits, what is 0 or more if they leave it a value.
std::vector<Affine> extents_of_counters(const LaneModel& model, const std::vector<Limit>& limits) {
  std::vector<Affine> extents;
  for (const Limit& low : limits) {
    for (const Limit& high : limits) {
      if (low.term == high.term && low.sign < high.sign && model.step_of(low.term) &&
          !high.condition->only_refines) {
        extents.push_back(high.limit + low.limit);
      }
    }
  }
  return extents;
}

class Eliminator {
 public:
  Eliminator(LaneModel& model, const Place& place, const std::vector<Limit>& limits)
      : model_(model), place_(place), limits_(limits) {}

  bool is_attained() const { return is_attained_; }

  Bound greatest(const Affine& sum) {
    Value* term = latest_unknown(model_, place_, sum);
    if (!term) return sum;
    if (--steps_left_ < 0 || !Integers::can_scale(sum, 1)) return loose(std::nullopt);
    const int64_t factor = sum.coefficient(term);
    const int64_t sign = factor > 0 ? 1 : -1;
    const Affine rest = sum - of(term) * factor;
    const auto with = [&](const Bound& limit) {
      const bool fits = limit && Integers::can_scale(*limit, factor);
      return fits ? greatest(rest + *limit * std::abs(factor)) : loose(std::nullopt);
    };
    Bound least;
    const auto add = [&](const Bound& bound) {
      least = least && bound ? pick(OpKind::Min, *least, *bound) : least ? least : bound;
    };
    for (const Limit& limit : limits_) {
      if (limit.term == term && limit.sign == sign) add(with(limit.limit));
    }
    const Op& op = *term->op;
    if (model_.step_of(term)) {
      choose_end(term, sign);
    } else if (Value* index = index_of_tile(op);
               index && sum.coefficient(index) == factor && sign > 0) {
      choose_end(index, sign);
      add(with(of(op.operand(0))));
    } else if (op.is(sign > 0 ? OpKind::Min : OpKind::Max)) {
      for (Value* operand : op.operands) add(with(of(operand) * sign));
    } else if (op.is(OpKind::Min) || op.is(OpKind::Max) || op.is(OpKind::Select)) {
      is_attained_ &= !op.is(OpKind::Select);
      const Bound a = with(of(op.operands.end()[-2]) * sign);
      const Bound b = a ? with(of(op.operands.back()) * sign) : std::nullopt;
      if (b) add(pick(OpKind::Max, *a, *b));
    } else {
      add(with(limit_of(term, sign)));
    }
    return least ? least : loose(std::nullopt);
  }

 private:
  const Affine& of(Value* value) { return model_.integers().of(value); }
  bool is_natural(const Affine& value) { return model_.integers().at_most(0, value); }

  Bound loose(Bound bound) {
    is_attained_ = false;
    return bound;
  }

  void choose_end(const Value* counter, int64_t sign) {
    is_attained_ &= ends_.try_emplace(counter, sign).first->second == sign;
  }

  Affine pick(OpKind kind, const Affine& a, const Affine& b) {
    if (is_natural(b - a)) return kind == OpKind::Min ? a : b;
    if (is_natural(a - b)) return kind == OpKind::Min ? b : a;
    return of(model_.make(kind, {model_.make(a), model_.make(b)}));
  }

  // For min(end - index, step), the count of a loop's tile. The last tile reaches the end.
  Value* index_of_tile(const Op& op) {
    if (!op.is(OpKind::Min)) return nullptr;
    for (const Limit& limit : limits_) {
      const bool is_end = limit.sign > 0 && limit.condition->bounds_counter &&
                          model_.step_of(limit.term) == op.operand(1);
      if (is_end && are_equal(of(op.operand(0)), limit.limit + 1 - of(limit.term)))
        return limit.term;
    }
    return nullptr;
  }

  // The greatest value, or with a `sign` of -1 the least.
  Bound end_of(Value* value, int64_t sign) {
    const Bound bound = greatest(of(value) * sign);
    return bound ? Bound(*bound * sign) : std::nullopt;
  }

  // A known limit on `sign` times a term that is no sum.
  Bound limit_of(Value* term, int64_t sign) {
    const Op& op = *term->op;
    if (op.is(OpKind::Mul) || op.is(OpKind::FloorDiv)) return limit_of_scaled(op, sign);
    is_attained_ = false;
    if (op.is(OpKind::Param)) {
      const DType dtype = model_.dtype_of(term);
      const int64_t count = int64_t{1} << (8 * std::min(bytes_of(dtype), 2));
      if (bytes_of(dtype) > 2) return std::nullopt;
      if (is_signed_int(dtype)) return count / 2 - (sign > 0 ? 1 : 0);
      return sign > 0 ? count - 1 : 0;
    }
    if (op.is(OpKind::Mod)) {
      const Bound divisor = greatest(of(op.operand(1)) * sign);
      return divisor ? Bound(pick(OpKind::Max, *divisor - 1, 0)) : std::nullopt;
    }
    if (!op.is(OpKind::And)) return std::nullopt;
    for (Value* operand : {op.operand(1), op.operand(0)}) {
      const Bound least = end_of(operand, -1);
      if (least && is_natural(*least)) return sign > 0 ? end_of(operand, 1) : Bound(0);
    }
    return std::nullopt;
  }

  // A product or a quotient is greatest and least at some pair of its operands' ends.
  Bound limit_of_scaled(const Op& op, int64_t sign) {
    Value* a = op.operand(0);
    Value* b = op.operand(1);
    if (op.is(OpKind::Mul) && model_.is_known(a, place_)) std::swap(a, b);
    // A factor from memory could make the product wrap between its ends.
    const bool is_fixed = model_.is_known(b, place_);
    if (model_.term(b).has_data || (!is_fixed && !op.is(OpKind::Mul))) return loose(std::nullopt);
    Ints ends_of_a{1, -1};
    if (is_fixed && (is_natural(of(b)) || is_natural(of(b) * -1)))
      ends_of_a = {is_natural(of(b)) ? sign : -sign};
    Bound most;
    for (const int64_t end_of_a : ends_of_a) {
      for (const int64_t end_of_b : is_fixed ? Ints{1} : Ints{1, -1}) {
        const Bound x = end_of(a, end_of_a);
        const Bound y = x ? end_of(b, end_of_b) : std::nullopt;
        if (!y || (y->is_constant() && op.is(OpKind::Mul) && !Integers::can_scale(*x, y->constant)))
          return loose(std::nullopt);
        const Affine corner = of(model_.make(op.kind, {model_.make(*x), model_.make(*y)})) * sign;
        most = most ? pick(OpKind::Max, *most, corner) : corner;
      }
    }
    return most;
  }

  LaneModel& model_;
  const Place& place_;
  const std::vector<Limit>& limits_;
  std::unordered_map<const Value*, int64_t> ends_;
  bool is_attained_ = true;
  int steps_left_ = 300;  // Nested minima and maxima multiply the cases.
};

// Whether the counters take every value between their limits, whatever the outer ones are.
Value* fills_its_limits(LaneModel& model, const Place& place, const std::vector<Limit>& limits) {
  Value* const no = model.constant(0, DType::Bool);
  for (const Condition& condition : model.conditions()) {
    if (condition.depth <= place.depth || model.is_known(condition.holds, place)) continue;
    const auto limit = std::ranges::find(limits, &condition, &Limit::condition);
    Value* step = limit == limits.end() ? nullptr : model.step_of(limit->term);
    if (!step || (!condition.bounds_counter && constant_int(step) != 1)) return no;
  }
  Value* fills = model.constant(1, DType::Bool);
  for (const Affine& extent : extents_of_counters(model, limits)) {
    if (!latest_unknown(model, place, extent)) continue;
    const Bound shortfall = Eliminator(model, place, limits).greatest(extent * -1);
    if (!shortfall) return no;
    fills = model.make(OpKind::And, {fills, model.at_most(*shortfall, 0)});
  }
  return fills;
}

}  // namespace

std::optional<Extreme> greatest(LaneModel& model, const Place& place, const Affine& sum) {
  const std::vector<Limit> limits = limits_at(model, place);
  Eliminator eliminator(model, place, limits);
  const Bound bound = eliminator.greatest(sum);
  if (!bound) return std::nullopt;
  return Extreme{*bound, eliminator.is_attained() ? fills_its_limits(model, place, limits)
                                                  : model.constant(0, DType::Bool)};
}

Value* is_reached(LaneModel& model, const Place& place) {
  Value* reached = model.constant(1, DType::Bool);
  for (const Condition& condition : model.conditions()) {
    if (condition.depth > place.depth && model.is_known(condition.holds, place)) {
      reached = model.make(OpKind::And, {reached, condition.holds});
    }
  }
  for (const Affine& extent : extents_of_counters(model, limits_at(model, place))) {
    if (!latest_unknown(model, place, extent))
      reached = model.make(OpKind::And, {reached, model.at_most(0, extent)});
  }
  return reached;
}

}  // namespace tile::checks
