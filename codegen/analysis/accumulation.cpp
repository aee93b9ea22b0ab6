#include "codegen/analysis/accumulation.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <unordered_map>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/overlap.h"

namespace tile {
namespace {

using enum OpKind;

// ---- Plain accumulators ----

// Follows a value to its end in the block, through the ops that join something to it. Each must be
// its only user, and all must be of one kind, which `combine` gets.
bool only_accumulates(const Value* value, const Value* end, const Block& block, const Uses& uses,
                      std::optional<OpKind>& combine) {
  while (true) {
    const std::vector<Op*> users =
        filtered(uses.of(value), [&](Op* user) { return block.ancestor_of(user) != nullptr; });
    if (users.empty()) return false;
    Op* user = block.ancestor_of(users[0]);
    if (user->is(If)) {
      const auto is_inside = [&](const Op* each) { return each->is_within(user); };
      const auto passes = [&](const Value* result) {
        return std::ranges::all_of(user->blocks, [&](const auto& side) {
          return only_accumulates(value, side->last()->operand(result->index()), *side, uses,
                                  combine);
        });
      };
      const Values results = user->result_values();
      const auto found = std::ranges::find_if(results, passes);
      if (!std::ranges::all_of(users, is_inside) || found == results.end()) return false;
      value = *found;
      continue;
    }
    if (users.size() != 1 || user != users[0]) return false;
    if (user->is(Yield)) return value == end;
    const auto place =
        static_cast<size_t>(std::ranges::find(user->operands, value) - user->operands.begin());
    if (user->is(For)) {
      const ForOp inner{user};
      const size_t i = place - ForOp::kBounds;
      if (place < ForOp::kBounds || (inner.is_while() && i == 0) ||
          !only_accumulates(inner.carried(i), inner.yielded(i), user->body(), uses, combine)) {
        return false;
      }
      value = user->result(i);
      continue;
    }
    const bool adds = (user->is(Dot) && place == 2) || (user->is(Sub) && place == 0);
    if (!adds && !user->is(Add, Mul, Min, Max, And, Or)) return false;
    const OpKind kind = adds ? Add : user->kind;
    if (combine.value_or(kind) != kind) return false;
    combine = kind;
    value = user->result();
  }
}

// ---- Sums that are relative to a maximum ----

// (old * m + next * m') * factors
struct Shift {
  double old = 0;
  double next = 0;
  Values factors;

  bool is_zero() const { return old == 0 && next == 0; }
  Shift operator*(double number) const { return {old * number, next * number, factors}; }
};

// The user's constants are rounded to f32.
bool are_close(double a, double b) { return std::abs(a - b) <= 1e-6 * std::abs(a); }

bool are_same_factors(const Values& a, const Values& b) {
  return std::ranges::is_permutation(a, b, [](Value* x, Value* y) { return are_alike(x, y); });
}

bool are_equal(const Shift& a, const Shift& b) {
  return are_close(a.old, b.old) && are_close(a.next, b.next) &&
         are_same_factors(a.factors, b.factors);
}

std::optional<Shift> sum_of(const Shift& a, const Shift& b) {
  if (a.is_zero() || b.is_zero()) return a.is_zero() ? b : a;
  if (!are_same_factors(a.factors, b.factors)) return std::nullopt;
  return Shift{a.old + b.old, a.next + b.next, a.factors};
}

// How a value follows from those that the loop carries. One that does not is *free*.
struct Form {
  enum Kind : uint8_t {
    Exponent,  // free + fresh
    Scaled,    // free * exp2(fresh) + carried sum * exp2(kept), or just one of the two
    IsLeast,   // m' == -inf, by which a user guards against a row with no term so far
    IsAbove,   // The opposite.
  };
  Kind kind = Exponent;
  std::optional<size_t> peak;
  Ints dims;  // As `peak_dims`.
  std::optional<Shift> fresh;
  bool is_pure = false;  // Nothing free has gone into it.
  std::optional<size_t> sum;
  Shift kept;
};

using MaybeForm = std::optional<Form>;

const Value* beneath_spreads(const Value* value) {
  return value->defined_by(Arrange) ? beneath_spreads(value->op->operand(0)) : value;
}

std::optional<double> number_in(const Value* value) {
  return constant_number(beneath_spreads(value));
}

// One trip, or one side of a branch in it, which takes `before` to `after`.
class Trip {
 public:
  Trip(const Op* loop, const Block& block, Values before, Values after,
       std::vector<Accumulator>& found)
      : loop_(loop),
        block_(block),
        before_(std::move(before)),
        after_(std::move(after)),
        found_(found) {}

  // Only the entries that are not null are its concern.
  bool rescales() {
    for (size_t i = 0; i < before_.size(); ++i) {
      if (before_[i]) forms_[before_[i]] = first_form(i);
    }
    for (Op* op : block_.snapshot()) {
      if (op->is(Yield)) break;
      if (std::ranges::none_of(all_operands(op), [&](Value* x) { return forms_.contains(x); }))
        continue;
      if (has_effect(op) && op->blocks.empty()) return false;
      if (!op->blocks.empty()) return passes_on(op);
      forms_[op->result()] = describe(op);
      for (size_t i = 1; i < op->results.size(); ++i) forms_[op->result(i)] = std::nullopt;
    }
    return std::ranges::all_of(ascending(std::ssize(before_)),
                               [&](int64_t i) { return ends(i); }) &&
           yields_nothing_else();
  }

 private:
  bool is_free(const Value* value) const { return !forms_.contains(value); }

  // The `max` that gives this entry, if it is of its old value.
  Op* rise_of(size_t i) const {
    Op* op = after_[i]->defined_by(Max);
    return op && op->parent == &block_ && contains(op->operands, before_[i]) ? op : nullptr;
  }

  Form first_form(size_t i) const {
    if (!rise_of(i)) return {.kind = Form::Scaled, .sum = i};
    return peak_form(i, {.old = 1});
  }

  Form peak_form(size_t i, Shift shift) const {
    Form form{.peak = i, .fresh = std::move(shift), .is_pure = true};
    for (const Dim& dim : before_[i]->type.shape) {
      form.dims.push_back(dim == Dim(1) ? -1 : std::ssize(form.dims));
    }
    return form;
  }

  bool yields_nothing_else() const {
    return std::ranges::all_of(block_.last()->operands, [&](Value* value) {
      return is_free(value) || std::ranges::count(block_.last()->operands, value) ==
                                   std::ranges::count(after_, value);
    });
  }

  // Whether an inner loop or a branch does all the work, and is the only one to see the values.
  bool passes_on(Op* op) const {
    const Uses uses(block_);
    Values places(before_.size());
    for (size_t i = 0; i < before_.size(); ++i) {
      if (!before_[i]) continue;
      const auto is_inside = [&](const Op* user) { return user->is_within(op); };
      if (after_[i]->op != op || uses.only(after_[i]) != block_.last() ||
          !std::ranges::all_of(uses.of(before_[i]), is_inside)) {
        return false;
      }
      const size_t place = after_[i]->index();
      if (op->is(For) && (uses.only(before_[i]) != op || ForOp{op}.initial(place) != before_[i]))
        return false;
      places[i] = op->is(For) ? ForOp{op}.carried(place) : before_[i];
    }
    return op->is(For, If) && std::ranges::all_of(op->blocks, [&](const auto& inner) {
             const Values ends = mapped(after_, [&](const Value* result) {
               return result ? inner->last()->operand(result->index()) : nullptr;
             });
             return Trip(loop_, *inner, places, ends, found_).rescales();
           });
  }

  // Notes what the entry is, if it is a maximum or a sum of the right form.
  bool ends(size_t i) const {
    if (!before_[i] || before_ == after_) return true;
    if (is_free(after_[i]) || !forms_.at(after_[i])) return false;
    Accumulator& found = found_[i];
    if (Op* rise = rise_of(i)) {
      found.combine = Max;
      found.rises.push_back({rise, before_[i]});
      return !found.peak;
    }
    const Form& form = *forms_.at(after_[i]);
    if (form.kind != Form::Scaled || form.sum != i || !form.peak) return false;
    const double rate = form.kept.old;
    const Values& factors = form.kept.factors;
    const bool agrees =
        !found.peak || (found.peak == form.peak && found.peak_dims == form.dims &&
                        found.rate.number == rate && are_same_factors(found.rate.factors, factors));
    if (rate <= 0 || !are_close(rate, -form.kept.next) || !agrees || !found.rises.empty() ||
        (form.fresh && !are_equal(*form.fresh, {0, -rate, factors}))) {
      return false;
    }
    found = {.peak = form.peak, .peak_dims = form.dims, .rate = {rate, factors}};
    return true;
  }

  MaybeForm describe(const Op* op) const {
    std::vector<const Form*> in;  // Null where the operand is free.
    for (const Value* operand : op->operands) {
      if (!is_free(operand) && !forms_.at(operand)) return std::nullopt;
      in.push_back(is_free(operand) ? nullptr : &*forms_.at(operand));
    }
    MaybeForm form = apply_rule(op, in);
    // A scalar maximum meets tiles with no `arrange`.
    if (form && form->peak) form->dims.resize(op->result()->type.rank(), -1);
    return form;
  }

  MaybeForm apply_rule(const Op* op, const std::vector<const Form*>& in) const {
    switch (op->kind) {
      case Max: {
        const size_t i = std::ranges::find(after_, op->result()) - after_.begin();
        const bool rises = i < after_.size() && rise_of(i) && (!in[0] || !in[1]);
        return rises ? MaybeForm(peak_form(i, {.next = 1})) : std::nullopt;
      }
      case Add:
      case Sub: return of_sum(op, in[0], in[1]);
      case Neg: return times(*in[0], -1);
      case Mul:
        if (in[0] && in[1]) return of_product(*in[0], *in[1]);
        return in[0] ? times(*in[0], op->operand(1)) : times(*in[1], op->operand(0));
      case Div:
        if (in[1]) return std::nullopt;
        if (const auto number = number_in(op->operand(1))) return times(*in[0], 1 / *number);
        return linear(*in[0]);
      case Exp:
      case Exp2: {
        if (in[0]->kind != Form::Exponent) return std::nullopt;
        Form power = *in[0];
        power.kind = Form::Scaled;
        power.fresh = *power.fresh * (op->is(Exp) ? std::numbers::log2e : 1);
        return power;
      }
      case Cast: return is_float(op->result()->dtype()) ? rounded(*in[0], op) : std::nullopt;
      case Mask: return in[1] ? std::nullopt : filled(*in[0], fill_of(op).as_float());
      case Select: return of_choice(op, in);
      case Eq:
      case Ne:
      case Lt: return of_guard(op, in);
      case Arrange: return arranged(*in[0], op->attributes.ints("dims"));
      case Reduce: {
        MaybeForm total = folded(*in[0], op->attributes.integer("dim"));
        if (!total || combine_of(op) != Add) return std::nullopt;
        total->dims.erase(total->dims.begin() + op->attributes.integer("dim"));
        return total;
      }
      case Dot: return of_dot(op, in);
      default: return std::nullopt;
    }
  }

  // After any linear map that leaves the lanes where they are.
  static MaybeForm linear(Form form) {
    form.is_pure = false;
    return form.kind == Form::Scaled && !form.sum ? MaybeForm(form) : std::nullopt;
  }

  // The same for one that also adds up a dimension.
  static MaybeForm folded(const Form& form, int64_t dim) {
    return form.peak && form.dims[dim] < 0 ? linear(form) : std::nullopt;
  }

  static MaybeForm rounded(const Form& form, const Op* cast) {
    const bool keeps_digits = !is_narrow_float(cast->result()->dtype());
    return keeps_digits && form.kind == Form::Exponent ? MaybeForm(form) : linear(form);
  }

  // Some lanes become a number, which must be one that no shift changes.
  static MaybeForm filled(Form form, std::optional<double> number) {
    if (form.kind == Form::Scaled) return number == 0.0 ? linear(form) : std::nullopt;
    form.is_pure = false;
    return form.kind == Form::Exponent && number == -kInfinity ? MaybeForm(form) : std::nullopt;
  }

  static MaybeForm arranged(Form form, const Ints& dims) {
    if (form.sum) return std::nullopt;
    form.dims = mapped(dims, [&](int64_t dim) { return dim < 0 ? -1 : form.dims[dim]; });
    return form;
  }

  MaybeForm times(Form form, double number, const Values& factors = {}) const {
    if (form.kind != Form::Exponent) return linear(form);
    if (!std::isfinite(number)) return std::nullopt;
    Shift& shift = *(form.fresh = *form.fresh * number);
    shift.factors.insert(shift.factors.end(), factors.begin(), factors.end());
    if (form.is_pure && shift.old + shift.next != 0)
      found_[*form.peak].multiples.push_back({shift.old + shift.next, shift.factors});
    return form;
  }

  MaybeForm times(const Form& form, Value* free) const {
    while (free->defined_by(Arrange)) free = free->op->operand(0);
    if (const auto number = constant_number(free)) return times(form, *number);
    return is_invariant_in(free, loop_) ? times(form, 1, {free}) : linear(form);
  }

  // Gives `form` the maximum of `other`, unless it has another or lies differently along it.
  static bool line_up(Form& form, const Form& other) {
    if (!other.peak) return true;
    if (!form.peak || (form.peak == other.peak && form.dims.empty())) {
      form.peak = other.peak;
      form.dims = other.dims;
    }
    return form.peak == other.peak && (form.dims == other.dims || other.dims.empty());
  }

  MaybeForm of_sum(const Op* op, const Form* a, const Form* b) const {
    const MaybeForm second = !b ? std::nullopt : op->is(Sub) ? times(*b, -1) : *b;
    if (b && !second) return std::nullopt;
    if (a && b) return added(*a, *second);
    Form form = a ? *a : *second;
    form.is_pure = false;
    const bool is_neutral = number_in(op->operand(a ? 1 : 0)) == 0.0;
    return form.kind == Form::Exponent || is_neutral ? MaybeForm(form) : std::nullopt;
  }

  static MaybeForm added(Form a, const Form& b) {
    if (a.kind != b.kind || a.kind > Form::Scaled || !line_up(a, b)) return std::nullopt;
    if (a.kind == Form::Exponent) {
      a.fresh = sum_of(*a.fresh, *b.fresh);
      a.is_pure &= b.is_pure;
      return a.fresh ? MaybeForm(a) : std::nullopt;
    }
    if ((a.sum && b.sum) || (a.fresh && b.fresh && !are_equal(*a.fresh, *b.fresh)))
      return std::nullopt;
    if (b.fresh) a.fresh = b.fresh;
    if (b.sum) std::tie(a.sum, a.kept) = std::tie(b.sum, b.kept);
    a.is_pure = false;
    return a;
  }

  static MaybeForm of_product(Form a, const Form& b) {
    if (b.sum) return a.sum ? std::nullopt : of_product(b, a);
    if (a.kind != Form::Scaled || b.kind != Form::Scaled || (a.sum && !b.is_pure) || !line_up(a, b))
      return std::nullopt;
    const auto kept = sum_of(a.kept, *b.fresh);
    if (!kept) return std::nullopt;
    if (a.fresh) {
      a.fresh = sum_of(*a.fresh, *b.fresh);
      if (!a.fresh) return std::nullopt;
    }
    if (a.sum) a.kept = *kept;
    a.is_pure &= b.is_pure;
    return a;
  }

  static MaybeForm of_guard(const Op* op, const std::vector<const Form*>& in) {
    const size_t side = in[0] ? 0 : 1;
    const Form& form = *in[side];
    const bool is_peak =
        form.kind == Form::Exponent && form.is_pure && are_equal(*form.fresh, Shift{.next = 1});
    if (!is_peak || number_in(op->operand(1 - side)) != -kInfinity || (op->is(Lt) && side == 0))
      return std::nullopt;
    Form guard = form;
    guard.kind = op->is(Eq) ? Form::IsLeast : Form::IsAbove;
    return guard;
  }

  static MaybeForm of_choice(const Op* op, const std::vector<const Form*>& in) {
    if (!in[0]) {
      if (in[1] && in[2]) return std::nullopt;
      return filled(*in[in[1] ? 1 : 2], number_in(op->operand(in[1] ? 2 : 1)));
    }
    const size_t usual = in[0]->kind == Form::IsLeast ? 2 : 1;
    if (in[0]->kind <= Form::Scaled || !in[usual] || in[usual]->sum ||
        !number_in(op->operand(3 - usual))) {
      return std::nullopt;
    }
    Form form = *in[usual];
    return line_up(form, *in[0]) ? MaybeForm(form) : std::nullopt;
  }

  static MaybeForm of_dot(const Op* op, const std::vector<const Form*>& in) {
    const int64_t last = op->result()->type.rank() - 1;
    if ((in[0] != nullptr) == (in[1] != nullptr)) return std::nullopt;
    const MaybeForm product = in[0] ? folded(*in[0], last) : folded(*in[1], last - 1);
    if (product && in[2]) return added(*in[2], *product);
    return number_in(op->operand(2)) == 0.0 ? product : std::nullopt;
  }

  const Op* loop_;
  const Block& block_;
  Values before_;
  Values after_;
  std::vector<Accumulator>& found_;
  std::unordered_map<const Value*, MaybeForm> forms_;  // Nothing where no rule follows the value.
};

// Whether a maximum and a sum that `roll_rows` made begin here. Those are kept finite already.
bool note_rolled_pair(ForOp loop, size_t i, std::vector<Accumulator>& found) {
  const Op* sum = loop.yielded(i + 1)->op;
  if (!sum || !sum->attributes.has("exponential")) return false;
  const double base = sum->attributes.text("exponential") == name_of(Exp) ? std::numbers::log2e : 1;
  found[i].combine = Max;
  found[i + 1] = {.peak = i,
                  .peak_dims = ascending(sum->result()->type.rank()),
                  .rate = {base * std::get<double>(sum->attributes.get("rate"))}};
  return true;
}

}  // namespace

std::optional<OpKind> accumulation_of(ForOp loop, size_t i, const Uses& uses) {
  std::optional<OpKind> combine;
  if (!only_accumulates(loop.carried(i), loop.yielded(i), loop.op->body(), uses, combine))
    return std::nullopt;
  return combine;
}

std::optional<OpKind> plain_accumulation(ForOp loop, size_t i, const Uses& uses) {
  const std::optional<OpKind> combine = accumulation_of(loop, i, uses);
  const bool is_rounded =
      is_narrow_float(loop.carried(i)->dtype()) && combine != Min && combine != Max;
  return is_rounded ? std::nullopt : combine;
}

std::optional<std::vector<Accumulator>> accumulators_of(ForOp loop) {
  if (loop.is_while()) return std::nullopt;
  const Block& body = loop.op->body();
  const Uses uses(body);
  std::vector<Accumulator> found(loop.carried_count());
  Values before(found.size());
  Values after(found.size());
  note_contests(loop, uses, found);
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i].contest || found[i].best) continue;
    if (const auto combine = plain_accumulation(loop, i, uses)) {
      found[i].combine = *combine;
      continue;
    }
    if (i + 1 < found.size() && note_rolled_pair(loop, i, found)) {
      ++i;
      continue;
    }
    const DType dtype = loop.carried(i)->dtype();
    if (!is_float(dtype) || is_narrow_float(dtype)) return std::nullopt;
    before[i] = loop.carried(i);
    after[i] = loop.yielded(i);
  }
  if (!Trip(loop.op, body, before, after, found).rescales()) return std::nullopt;
  for (size_t i = 0; i < found.size(); ++i) {
    if (before[i] && !found[i].peak && found[i].rises.empty()) return std::nullopt;
  }
  return found;
}

}  // namespace tile
