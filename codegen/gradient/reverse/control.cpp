// The adjoints of branches, and of the loops whose trips may run in any order.
#include "codegen/analysis/overlap.h"
#include "codegen/gradient/reverse/sweep.h"

namespace tile::gradient {
namespace {

using enum OpKind;

bool only_adds(ForOp loop, size_t i, const Uses& uses) {
  return accumulation_of(loop, i, uses) == Add ||
         (loop.yielded(i) == loop.carried(i) && uses.only(loop.carried(i)));
}

}  // namespace

void Sweep::through_branch(Builder& b, const Op* op, Adjoints& adjoints) {
  const auto given = mapped(op->result_values(), [&](const Value* x) { return adjoints.take(x); });
  if (!has_effect(op, kWrites) && std::ranges::none_of(given, &std::optional<Adjoint>::has_value))
    return;
  const auto nothing = [](Builder&) { return Values{}; };
  Op* made = b.branch(primal_(op->operand(0)), nothing, nothing);
  std::array<Adjoints, 2> found;
  Values outer;
  for (const size_t side : {0, 1}) {
    Builder inner = inside(made, side);
    replay(inner, op->body(side));
    for (size_t i = 0; i < given.size(); ++i) {
      if (given[i]) give(inner, found[side], yielded_for(op->result(i), side), *given[i]);
    }
    go_back(inner, op->body(side), found[side]);
    std::ranges::copy(
        filtered(found[side].values(), [&](const Value* x) { return !contains(outer, x); }),
        std::back_inserter(outer));
  }
  for (Value* value : outer) {
    const std::array sides{found[0].take(value), found[1].take(value)};
    const Conditions lasting =
        filtered((sides[0] ? sides[0] : sides[1])->live, [&](const Condition& each) {
          return !is_made_in(each.value, made) && std::ranges::all_of(sides, [&](const auto& d) {
            return !d || contains(d->live, each);
          });
        });
    const Type type = value->type.with(wide(value->dtype()));
    for (const size_t side : {0, 1}) {
      Builder inner = inside(made, side);
      const auto ends_here = [&](const Condition& each) { return !contains(lasting, each); };
      made->body(side).last()->operands.push_back(
          sides[side] ? sides[side]->plain(inner, type.dtype, ends_here) : filled(inner, type, 0));
    }
    Adjoint d{made->add_result(type), nullptr, lasting};
    // What only an untaken side would have used may be NaN.
    if (!sides[0] || !sides[1])
      d = d.where(conditions_of(sides[0] ? made->operand(0) : b.apply(Not, made->operands), true));
    give(b, adjoints, value, d);
  }
}

void Sweep::through_loop(Builder& b, ForOp loop, Adjoints& adjoints) {
  const Values given = adjoints.values();
  if (!has_effect(loop.op, kWrites) && !contains(given, loop.op, &Value::op)) return;
  if (loop.op->attributes.flag("frozen")) return through_online(b, loop, adjoints);
  const Uses uses(loop.op->body());
  // Inside a frozen loop, the sums that are relative to its maximum are plain ones.
  const auto online = peaks_.empty() ? std::nullopt : accumulators_of(loop);
  std::vector<Carried> roles;
  bool is_recurrence = !is_grid_loop(loop.op) && is_ordered(kernel_, around_, loop.op);
  for (size_t i = 0; i < loop.carried_count(); ++i) {
    const bool is_relative =
        online && (*online)[i].peak && peaks_.contains((*online)[*(*online)[i].peak].rises[0].old);
    roles.push_back(is_relative                ? Carried::RelativeSum
                    : only_adds(loop, i, uses) ? Carried::Sum
                                               : Carried::Other);
    // A frozen maximum is left alone, as is what has no adjoint and is not looked at.
    const bool is_idle = peaks_.contains(loop.carried(i)) ||
                         (!contains(given, loop.op->result(i)) && accumulation_of(loop, i, uses));
    is_recurrence |= is_active(loop.carried(i)) && roles.back() == Carried::Other && !is_idle;
  }
  is_recurrence ? through_recurrence(b, loop, adjoints) : through_sums(b, loop, roles, adjoints);
}

void Sweep::through_sums(Builder& b, ForOp loop, const std::vector<Carried>& roles,
                         Adjoints& adjoints) {
  Op* made = open_loop(b, primal_(loop.begin()), primal_(loop.end()), primal_(loop.step()),
                       loop.op->attributes);
  made->attributes.erase("frozen");
  const ForOp own{made};
  own.index()->name = loop.index()->name;
  primal_.set(loop.index(), own.index());
  for (size_t i = 0; i < loop.carried_count(); ++i) {
    Value* carried = own.carried(add_carried(made, primal_(loop.initial(i))));
    primal_.set(loop.carried(i),
                peaks_.contains(loop.carried(i)) ? peaks_.at(loop.carried(i)) : carried);
  }
  Builder inner = inside(made);
  made->body().last()->operands = replay(inner, loop.op->body());
  Adjoints found;
  for (size_t i = 0; i < loop.carried_count(); ++i) {
    const auto d = adjoints.take(loop.op->result(i));
    if (!d || roles[i] == Carried::Other) continue;
    give(inner, found, loop.yielded(i), *d);
    if (roles[i] == Carried::Sum) give(b, adjoints, loop.initial(i), *d);
  }
  go_back(inner, loop.op->body(), found);
  for (size_t i = 0; i < loop.carried_count(); ++i) found.take(loop.carried(i));
  // The gradient of an operand that is loaded before the loop is added trip by trip, so that it is
  // still open which loop comes first.
  for (bool goes_on = has_dots(loop.op->body()); std::exchange(goes_on, false);) {
    for (const Value* value : found.values()) {
      if (!is_linear_in_a_load(value)) continue;
      go_back(inner, value->op, found);
      goes_on = true;
    }
  }
  sum_over_trips(b, made, found, adjoints);
}

bool Sweep::is_linear_in_a_load(const Value* value) const {
  const Op* op = value->op;
  if (!op || !value->type.is_tile()) return false;
  if (op->is(Load, Gather)) return !effects_.may_write(TensorOp(op->operand(0)));
  const Values varying = filtered(op->operands, [&](const Value* x) { return is_active(x); });
  const bool scales = op->is(Mul) || (op->is(Div) && !is_active(op->operand(1)));
  const bool only_moves = op->is(Cast, Mask, Neg) || is_transpose(op);
  return varying.size() == 1 && (scales || only_moves) && is_linear_in_a_load(varying[0]);
}

void Sweep::sum_over_trips(Builder& b, Op* made, Adjoints& inner, Adjoints& adjoints) {
  const ForOp own{made};
  for (Value* value : inner.values()) {
    const Adjoint trip = inner.take(value).value();
    const Type type = value->type.with(wide(value->dtype()));
    Builder before = Builder::before(made);
    const size_t i = add_carried(made, filled(before, type, 0));
    const auto is_inside = [&](const Condition& each) { return is_made_in(each.value, made); };
    Builder last = inside(made);
    own.yielded(i) = accumulated(last, own.carried(i), trip.plain(last, type.dtype, is_inside));
    give(b, adjoints, value,
         {made->result(i), nullptr, filtered(trip.live, std::not_fn(is_inside))});
  }
}

}  // namespace tile::gradient
