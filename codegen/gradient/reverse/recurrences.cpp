// A loop whose trips depend on each other goes backwards, and each trip needs the *state* that it
// began with. A tape with room for every state would grow with the length, which only the device
// may know. So the tape has 32 slots for each digit of the length in base 32. A state whose trip's
// number ends in z zeros, after the digit d, lies in slot 32 z + d. A run over some trips leaves
// the last 32 states of each such level: the last 32 trips, then every 32nd, every 1,024th and so
// on. Whenever the backward loop has used up the nearest ones, it runs again from the checkpoint
// before. So a million trips take 128 slots, and run forwards four times.
#include "codegen/analysis/overlap.h"
#include "codegen/analysis/trip_counts.h"
#include "codegen/gradient/nest/place.h"
#include "codegen/gradient/reverse/sweep.h"
#include "codegen/ir/formula.h"

namespace tile::gradient {
namespace {

using enum OpKind;

constexpr int64_t kRadix = 32;
constexpr int kLevels = 8;

}  // namespace

class Sweep::Recurrence {
 public:
  Recurrence(Sweep& sweep, Builder& b, ForOp loop)
      : sweep_(sweep),
        b_(b),
        loop_(loop),
        begin_(sweep.primal_(loop.begin())),
        step_(sweep.primal_(loop.step())),
        initial_(sweep.primal_(loop.initials())),
        trips_(count_trips()) {}

  void go_back(Adjoints& adjoints) {
    const auto given =
        mapped(loop_.op->result_values(), [&](const Value* x) { return adjoints.take(x); });
    // The conditions of each variable's adjoint, if it has one. They must hold in every trip.
    auto live = mapped(given, [](const std::optional<Adjoint>& d) {
      return d ? std::optional(d->live) : std::nullopt;
    });
    Adjoints outer;
    while (!try_with(given, live, outer)) made_->erase();
    const ForOp own{made_};
    size_t next = 0;
    for (size_t i = 0; i < live.size(); ++i) {
      if (live[i])
        sweep_.give(b_, adjoints, loop_.initial(i), {made_->result(next++), nullptr, *live[i]});
    }
    sweep_.sum_over_trips(b_, made_, outer, adjoints);
    record_states(own);
  }

 private:
  Value* count_trips() {
    if (!loop_.is_while())
      return b_.cast(trip_count(b_, begin_, sweep_.primal_(loop_.end()), step_), DType::I64);
    const ValueMap before = sweep_.primal_;
    sweep_.replay(b_, loop_.op);
    Op* again = sweep_.primal_(loop_.op->result())->op;
    sweep_.primal_ = before;
    Builder outside = Builder::before(again);
    const size_t i = add_carried(again, outside.integer(0, DType::I64));
    ForOp{again}.yielded(i) = inside(again).add(ForOp{again}.carried(i), 1);
    return again->result(i);
  }

  Value* index_of(Expr trip) const {
    return (Expr{trip.builder, begin_} + trip.to(begin_->dtype()) * Expr{trip.builder, step_})
        .value;
  }

  Values replay_trip(Builder& b, Value* index, const Values& state) {
    sweep_.primal_.set(loop_.index(), index);
    for (size_t i = 0; i < state.size(); ++i) sweep_.primal_.set(loop_.carried(i), state[i]);
    return sweep_.replay(b, loop_.op->body());
  }

  using Live = std::vector<std::optional<Conditions>>;

  // If a trip gives adjoints that `live` does not allow for, this widens that and gives false.
  bool try_with(const std::vector<std::optional<Adjoint>>& given, Live& live, Adjoints& found) {
    Value* end = loop_.is_while() ? index_of({&b_, trips_}) : sweep_.primal_(loop_.end());
    made_ = open_loop(b_, begin_, end, step_, {{"reverse", 1}});
    if (axis_of(loop_.op) >= 0) made_->attributes.set("axis", axis_of(loop_.op));
    const ForOp own{made_};
    Builder before = Builder::before(made_);
    Builder b = inside(made_);
    Value* number = b.apply(FloorDiv, {b.sub(own.index(), begin_), step_});
    trip_ = b.value(Cast, {number}, Type::scalar(DType::I64));
    // These stand for the state until it is known which parts of it are needed.
    state_ =
        mapped(initial_, [&](const Value* x) { return b.value(Asm, {}, x->type, {{"pure", 1}}); });
    replay_trip(b, own.index(), state_);
    found = {};
    const Ints carried =
        filtered(ascending(std::ssize(live)), [&](int64_t i) { return live[i].has_value(); });
    const auto plain = [&](Builder& at, const std::optional<Adjoint>& d, int64_t i) {
      const Type type = initial_[i]->type.with(wide(initial_[i]->dtype()));
      return d ? d->plain(at, type.dtype,
                          [&](const Condition& each) { return !contains(*live[i], each); })
               : filled(at, type, 0);
    };
    for (const int64_t i : carried)
      sweep_.give(b, found, loop_.yielded(i),
                  {own.carried(add_carried(made_, plain(before, given[i], i))), nullptr, *live[i]});
    sweep_.go_back(b, loop_.op->body(), found);
    bool holds = true;
    size_t next = 0;
    for (int64_t i = 0; i < std::ssize(live); ++i) {
      const std::optional<Adjoint> d = found.take(loop_.carried(i));
      if (live[i]) own.yielded(next++) = plain(b, d, i);
      if (!d) continue;
      const Conditions lasting = filtered(live[i].value_or(d->live), [&](const Condition& each) {
        return !is_made_in(each.value, made_) && contains(d->live, each);
      });
      holds &= live[i] && live[i]->size() == lasting.size();
      live[i] = lasting;
    }
    return holds;
  }

  // The variables that the backward loop reads, and those that they follow from.
  Ints needed_variables() const {
    std::vector<const Value*> roots(made_->body().last()->operands.begin(),
                                    made_->body().last()->operands.end());
    for (const Op* op :
         find_all(made_->body(), [](const Op* each) { return has_trait(each->kind, kWrites); })) {
      for (const Values& some : {op->operands, deciding_values(op)})
        roots.insert(roots.end(), some.begin(), some.end());
    }
    const auto sources = [&](const Value* x) {
      const auto place = std::ranges::find(state_, x);
      if (place != state_.end()) return Values{loop_.carried(place - state_.begin())};
      if (!is_made_in(x, made_) && !is_made_in(x, loop_.op)) return Values{};
      Values all = direct_sources(x);
      const Op* definer = definer_of(x);
      if (definer->is(For) && definer != loop_.op) {
        all.insert(all.end(), definer->operands.begin(),
                   definer->operands.begin() + ForOp::kBounds);
        if (definer->attributes.flag("while")) all.push_back(definer->body().argument(1));
      }
      return all;
    };
    const ValueSet used = walk_back(roots, sources);
    return filtered(ascending(std::ssize(state_)),
                    [&](int64_t i) { return used.contains(loop_.carried(i)); });
  }

  // 32 to the power of the zeros at the end of a trip's number, and its slot.
  std::pair<Expr, Expr> place_of(Expr trip) const {
    Expr span = trip.like(1);
    Expr first = trip.like(0);
    int64_t power = kRadix;
    for (int level = 1; level < levels_; ++level, power *= kRadix) {
      const Expr is_multiple = equal(trip % power, 0) & (trip > 0);
      span = select(is_multiple, power, span);
      first = select(is_multiple, level * kRadix, first);
    }
    return {span, (first + trip / span % kRadix).to(DType::I32)};
  }

  void run_forwards(Builder& b, Value* from, Value* to, const Values& state) {
    b.loop(from, to, b.integer(1, DType::I64), state,
           [&](Builder& inner, Value* number, const Values& carried) {
             const Expr trip{&inner, number};
             const auto [span, slot] = place_of(trip);
             inner.when((equal(trip, 0) | (trip + span * kRadix >= Expr{&inner, to})).value,
                        [&](Builder& at) {
                          for (const auto& [i, tape] : tapes_)
                            tape.store(at, carried[i], slot.value);
                        });
             return replay_trip(inner, index_of(trip), carried);
           });
  }

  Values state_at(Builder& b, Expr trip) const {
    Values state = initial_;
    Value* slot = place_of(trip).second.value;
    for (const auto& [i, tape] : tapes_) state[i] = tape.load(b, slot);
    return state;
  }

  Value* count_slots() {
    Value* most = most_trips(sweep_.kernel_, loop_);
    Builder top = sweep_.kernel_.top();
    if (!most) return top.integer(kLevels * kRadix);
    const Expr trips{&top, most};
    Expr slots = min(trips, kRadix);
    int64_t power = kRadix;
    for (int level = 1; level < kLevels; ++level, power *= kRadix) {
      slots = select(trips > power, min(trips / power + 1, kRadix) + level * kRadix, slots);
      if (trips.known().value_or(INT64_MAX) <= power) levels_ = std::min(levels_, level);
    }
    return slots.value;
  }

  void record_states(ForOp own) {
    const Ints needed = needed_variables();
    Value* slots = needed.empty() ? nullptr : count_slots();
    const Ops grid = filtered(loops_around(made_), is_grid_loop);
    for (const int64_t i : needed)
      tapes_.emplace_back(
          i, Place::make(sweep_.kernel_, loop_.carried(i), grid, Binding::Scratch, slots).value());
    Builder b = Builder::after(trip_);
    const Expr done = Expr{&b, trip_} + 1;
    if (!needed.empty()) {
      Builder before = Builder::before(own.op);
      run_forwards(before, before.integer(0, DType::I64), trips_, initial_);
    }
    if (!needed.empty() && levels_ > 1) {
      b.when((equal(done % kRadix, 0) & (done < Expr{&b, trips_})).value, [&](Builder& at) {
        const Expr end{&at, done.value};
        const Expr from = end - place_of(end).first;
        run_forwards(at, from.value, end.value, state_at(at, from));
      });
    }
    const Values state = state_at(b, {&b, trip_});
    for (size_t i = 0; i < state.size(); ++i) replace_uses(state_[i], state[i]);
  }

  Sweep& sweep_;
  Builder& b_;
  ForOp loop_;
  Value* begin_;
  Value* step_;
  Values initial_;
  Value* trips_;
  int levels_ = kLevels;
  Op* made_ = nullptr;
  Value* trip_ = nullptr;  // The forward trip that a backward one undoes.
  Values state_;
  std::vector<std::pair<int64_t, Place>> tapes_;
};

void Sweep::through_recurrence(Builder& b, ForOp loop, Adjoints& adjoints) {
  Recurrence(*this, b, loop).go_back(adjoints);
}

}  // namespace tile::gradient
