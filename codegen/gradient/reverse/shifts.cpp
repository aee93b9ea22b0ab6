#include "codegen/gradient/reverse/shifts.h"

#include <cmath>
#include <numbers>
#include <ranges>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/gradient/nest/ownership.h"

namespace tile::gradient {
namespace {

using enum OpKind;

// What becomes of a value when the maximum grows by d.
struct Effect {
  enum Kind : uint8_t {
    Same,
    Added,    // + rate * d
    Scaled,   // * exp2(rate * d)
    Neutral,  // It is where a sum or a maximum starts, and suits any of those.
    // The same, and true only for a row that has had no term, whose values are a convention.
    IsEmpty,
    HasTerms,  // The opposite.
    Unknown,
  };
  Kind kind = Same;
  Rate rate;
  Ints dims;

  bool moves() const { return kind == Added || kind == Scaled; }
  bool is_same() const { return kind == Same || kind == IsEmpty || kind == HasTerms; }
};

const Effect kUnknown{Effect::Unknown};

// The user's constants are rounded to f32.
bool cancel(double a, double b) { return std::abs(a + b) <= 1e-6 * std::abs(a); }

bool agree(const Effect& a, const Effect& b) {
  if (!a.moves() || !b.moves()) return a.is_same() && b.is_same();
  return a.kind == b.kind && a.dims == b.dims && cancel(a.rate.number, -b.rate.number) &&
         have_same_factors(a.rate, b.rate);
}

Effect times(Effect effect, double number) {
  effect.rate.number *= number;
  return std::isfinite(number) ? effect : kUnknown;
}

// Of a sum of values that are Added, or a product of ones that are Scaled.
Effect summed(Effect a, const Effect& b, Effect::Kind kind) {
  if (a.is_same() || b.is_same()) {
    const Effect& other = a.is_same() ? b : a;
    return other.kind == kind ? other : kUnknown;
  }
  if (a.kind != kind || b.kind != kind || a.dims != b.dims || !have_same_factors(a.rate, b.rate))
    return kUnknown;
  if (cancel(a.rate.number, b.rate.number)) return {};
  a.rate.number += b.rate.number;
  return a;
}

Effect of_peak(const Value* peak) {
  const Shape& shape = peak->type.shape;
  return {Effect::Added, {1}, mapped(ascending(std::ssize(shape)), [&](int64_t dim) {
            return shape[dim].is_axis() ? dim : -1;
          })};
}

bool is_neutral(std::optional<double> number, Effect::Kind kind) {
  return number && (kind == Effect::Scaled ? *number == 0 : std::isinf(*number));
}

class Shift {
 public:
  void set(const Value* value, Effect effect) { effects_[value] = std::move(effect); }
  Effect of(const Value* value) const {
    const auto found = effects_.find(value);
    return found == effects_.end() ? Effect{} : found->second;
  }

  // Whether nothing that the ops after this one store or yield is changed.
  bool spare_all_after(Op* op) {
    Block& block = *op->parent;
    return std::all_of(std::next(op->position), block.ops.end(),
                       [&](const auto& each) { return follow(each.get()); }) &&
           are_same(block.last()->operands);
  }

  // Of an op with no blocks and one result.
  void describe(const Op* op) {
    if (are_same(op->operands)) return set(op->result(), {of_logic(op)});
    // `isinf`
    const Op* size = op->is(Eq, Lt) ? op->operand(0)->defined_by(Abs) : nullptr;
    if (size && of(size->operand(0)).kind == Effect::Added &&
        constant_number(op->operand(1)) == kInfinity)
      return set(op->result(), {op->is(Eq) ? Effect::IsEmpty : Effect::HasTerms});
    std::vector<Effect> in = mapped(op->operands, [&](const Value* x) { return of(x); });
    // A scalar meets tiles with no `arrange`.
    if (is_elementwise(op->kind)) {
      for (Effect& each : in) each.dims.resize(op->result()->type.rank(), -1);
    }
    set(op->result(), contains(in, Effect::Unknown, &Effect::kind) ? kUnknown : apply_rule(op, in));
  }

 private:
  bool are_same(const Values& values) const {
    return std::ranges::all_of(values, [&](const Value* x) { return of(x).is_same(); });
  }

  Effect::Kind of_logic(const Op* op) const {
    if (!op->is(Arrange, Not, And, Or)) return Effect::Same;
    const Effect::Kind first = of(op->operands.front()).kind;
    const Effect::Kind last = of(op->operands.back()).kind;
    if (op->is(Not) && first != Effect::Same)
      return first == Effect::IsEmpty ? Effect::HasTerms : Effect::IsEmpty;
    const Effect::Kind stronger = op->is(And) ? Effect::IsEmpty : Effect::HasTerms;
    return first == last ? first : first == stronger || last == stronger ? stronger : Effect::Same;
  }

  bool follow(Op* op) {
    if (op->is(Yield, Assert, Print)) return true;
    if (op->is(For)) return follow_loop({op});
    if (op->is(If)) return follow_branch(op);
    if (has_effect(op) || op->results.size() != 1 || !op->blocks.empty())
      return are_same(all_operands(op));
    describe(op);
    return true;
  }

  bool follow(const Block& block) {
    return std::ranges::all_of(block.ops, [&](const auto& op) { return follow(op.get()); });
  }

  bool follow_branch(const Op* op) {
    if (!are_same(op->operands) || !follow(op->body(0)) || !follow(op->body(1))) return false;
    for (const Value* result : op->result_values())
      set(result, either(yielded_for(result, 0), yielded_for(result, 1)));
    return true;
  }

  bool follow_loop(ForOp loop) {
    if (are_same(all_operands(loop.op))) return true;
    if (!are_same({loop.begin(), loop.end(), loop.step()}) || loop.is_while()) return false;
    if (loop.op->attributes.flag("frozen") && goes_on_from_shifted(loop)) return true;
    const Ints all = ascending(static_cast<int64_t>(loop.carried_count()));
    for (const int64_t i : all)
      set(loop.carried(i),
          is_constant(loop.initial(i)) ? Effect{Effect::Neutral} : of(loop.initial(i)));
    follow(loop.op->body());
    for (const int64_t i : all) {
      const Effect trip = of(loop.yielded(i));
      set(loop.carried(i),
          trip.moves() ? either(loop.initial(i), loop.yielded(i)) : of(loop.initial(i)));
    }
    if (!follow(loop.op->body())) return false;
    return std::ranges::all_of(all, [&](int64_t i) {
      set(loop.op->result(i), of(loop.carried(i)));
      return agree(of(loop.carried(i)), of(loop.yielded(i)));
    });
  }

  // Whether an online softmax only starts from the maximum and the sums of an earlier one.
  bool goes_on_from_shifted(ForOp loop) const {
    const Values operands = all_operands(loop.op);
    const auto found = accumulators_of(loop);
    if (!found || !are_same({operands.begin() + std::ssize(loop.op->operands), operands.end()}))
      return false;
    return std::ranges::all_of(ascending(std::ssize(*found)), [&](int64_t i) {
      const Accumulator& each = (*found)[i];
      const Effect first = of(loop.initial(i));
      if (!each.rises.empty()) return first.is_same() || agree(first, of_peak(loop.initial(i)));
      if (!each.peak || of(loop.initial(*each.peak)).is_same()) return first.is_same();
      return constant_number(loop.initial(i)) == 0.0 ||
             agree(first, times({Effect::Scaled, each.rate, each.peak_dims}, -1));
    });
  }

  // Of a value that is one of two, or for Scaled ones their sum.
  Effect either(const Value* x, const Value* y) const {
    Effect a = of(x);
    Effect b = of(y);
    if (a.kind == Effect::Neutral || (b.moves() && is_neutral(constant_number(x), b.kind)))
      return b;
    if (b.kind == Effect::Neutral || (a.moves() && is_neutral(constant_number(y), a.kind)))
      return a;
    return agree(a, b) ? a : kUnknown;
  }

  static Effect only(const Effect& effect, Effect::Kind kind) {
    return effect.kind == kind || !effect.moves() ? effect : kUnknown;
  }

  static Effect as(Effect effect, Effect::Kind from, Effect::Kind to, double factor) {
    if (effect.kind != from) return kUnknown;
    effect.kind = to;
    return times(effect, factor);
  }

  Effect apply_rule(const Op* op, const std::vector<Effect>& in) const {
    switch (op->kind) {
      case Add:
      case Sub:
        if (in[0].kind != Effect::Added && in[1].kind != Effect::Added)
          return either(op->operand(0), op->operand(1));
        return summed(in[0], times(in[1], op->is(Add) ? 1 : -1), Effect::Added);
      case Neg: return in[0].kind == Effect::Added ? times(in[0], -1) : in[0];
      case Mul:
      case Div: return of_product(op, in);
      case Exp: return as(in[0], Effect::Added, Effect::Scaled, std::numbers::log2e);
      case Exp2: return as(in[0], Effect::Added, Effect::Scaled, 1);
      case Log: return as(in[0], Effect::Scaled, Effect::Added, std::numbers::ln2);
      case Log2: return as(in[0], Effect::Scaled, Effect::Added, 1);
      case Max:
      case Min: return either(op->operand(0), op->operand(1));
      case Cast: return is_float(op->result()->dtype()) ? in[0] : kUnknown;
      case Composite: return op->attributes.flag("frozen") ? Effect{} : kUnknown;
      case Mask: return is_neutral(fill_of(op).as_float(), in[0].kind) ? in[0] : kUnknown;
      case Select: return of_choice(op, in);
      case Eq:
      case Ne:
      case Lt:
      case Le: return of_comparison(op, in);
      case Abs: return in[0].kind == Effect::Scaled ? in[0] : kUnknown;
      case Arrange: return arranged(in[0], op->attributes.ints("dims"));
      case Reduce: return reduced(op, in[0]);
      case Dot: return of_dot(op, in);
      default: return kUnknown;
    }
  }

  static Effect of_product(const Op* op, const std::vector<Effect>& in) {
    const size_t side = in[0].kind == Effect::Added ? 0 : 1;
    if (in[side].kind != Effect::Added)
      return summed(in[0], times(in[1], op->is(Mul) ? 1 : -1), Effect::Scaled);
    Value* factor = op->operand(1 - side);
    if (!in[1 - side].is_same() || (op->is(Div) && side == 1)) return kUnknown;
    if (const auto number = constant_number(factor))
      return times(in[side], op->is(Mul) ? *number : 1 / *number);
    Effect effect = in[side];
    effect.rate.factors.push_back(factor);
    return op->is(Mul) && factor->type.is_scalar() ? effect : kUnknown;
  }

  static Effect of_comparison(const Op* op, const std::vector<Effect>& in) {
    if (agree(in[0], in[1])) return {};
    const size_t side = in[0].moves() ? 0 : 1;
    const auto limit = constant_number(op->operand(1 - side));
    if (!is_neutral(limit, in[side].kind)) return kUnknown;
    const bool is_least =
        in[side].kind == Effect::Scaled ? is_never_negative(op->operand(side)) : *limit < 0;
    if (is_least && (op->is(Eq) || (op->is(Le) && side == 0))) return {Effect::IsEmpty};
    return is_least && (op->is(Ne) || (op->is(Lt) && side == 1)) ? Effect{Effect::HasTerms}
                                                                 : Effect{};
  }

  Effect of_choice(const Op* op, const std::vector<Effect>& in) const {
    if (!in[0].is_same()) return kUnknown;
    const size_t if_empty = in[0].kind == Effect::IsEmpty ? 1 : 2;
    if (in[0].kind != Effect::Same && is_constant(op->operand(if_empty))) return in[3 - if_empty];
    return either(op->operand(1), op->operand(2));
  }

  static Effect arranged(Effect effect, const Ints& dims) {
    if (effect.moves())
      effect.dims = mapped(dims, [&](int64_t dim) { return dim < 0 ? -1 : effect.dims[dim]; });
    return effect;
  }

  static Effect reduced(const Op* op, Effect effect) {
    const int64_t dim = op->attributes.integer("dim");
    if (!effect.moves() || effect.dims[dim] >= 0 || combine_of(op) == Mul) return kUnknown;
    effect.dims.erase(effect.dims.begin() + dim);
    return combine_of(op) == Add ? only(effect, Effect::Scaled) : effect;
  }

  static Effect of_dot(const Op* op, const std::vector<Effect>& in) {
    const int64_t last = op->result()->type.rank() - 1;
    if (in[0].is_same() && in[1].is_same())
      return in[2].kind == Effect::Neutral ? Effect{} : only(in[2], Effect::Added);
    const size_t side = in[0].is_same() ? 1 : 0;
    const Effect& product = in[side];
    if (!in[1 - side].is_same() || product.kind != Effect::Scaled || product.dims[last - side] >= 0)
      return kUnknown;
    const bool starts = in[2].kind == Effect::Neutral || constant_number(op->operand(2)) == 0.0;
    return starts || agree(product, in[2]) ? product : kUnknown;
  }

  std::unordered_map<const Value*, Effect> effects_;
};

void freeze(Value* peak) {
  Op* detach =
      Builder::after(peak).create(Composite, {}, {peak->type}, {{"name", "detach"}, {"frozen", 1}});
  replace_uses(peak, detach->result());
  detach->operands = {peak};
}

bool freezes_alone(Value* peak) {
  Shift effects;
  effects.set(peak, of_peak(peak));
  return is_float(peak->dtype()) && effects.spare_all_after(peak->op);
}

void freeze_loop(ForOp loop) {
  const auto found = accumulators_of(loop);
  if (!found) return;
  const Ints all = ascending(std::ssize(*found));
  const Ints peaks = filtered(all, [&](int64_t i) { return !(*found)[i].rises.empty(); });
  const auto freezes_with_sums = [&](int64_t peak) {
    Shift effects;
    effects.set(loop.op->result(peak), of_peak(loop.op->result(peak)));
    for (const int64_t i : all) {
      const Accumulator& sum = (*found)[i];
      if (sum.peak == static_cast<size_t>(peak))
        effects.set(loop.op->result(i), times({Effect::Scaled, sum.rate, sum.peak_dims}, -1));
    }
    return effects.spare_all_after(loop.op);
  };
  const auto is_plain = [&](int64_t i) {
    const Accumulator& each = (*found)[i];
    return contains(peaks, i) || (each.combine == Add && !each.best) ||
           !is_float(loop.carried(i)->dtype());
  };
  const Effects effects(loop.op);
  const auto is_alone = [&](Op* write) {
    return effects.accesses_to(TensorOp(write->operand(0))).size() == 1 && never_repeats(write);
  };
  const bool has_free_trips = std::ranges::all_of(all, is_plain) &&
                              std::ranges::all_of(effects.accesses(kWrites), is_alone);
  if (!peaks.empty() && has_free_trips && std::ranges::all_of(peaks, freezes_with_sums))
    loop.op->attributes.set("frozen", 1);
  for (const int64_t i : all) {
    const Accumulator& each = (*found)[i];
    if (each.combine == Max && !each.is_looked_at() && freezes_alone(loop.op->result(i)))
      freeze(loop.op->result(i));
  }
}

// The last first, since an earlier maximum may only feed a later one.
void freeze_in(const Block& block) {
  for (Op* op : block.snapshot() | std::views::reverse) {
    if (op->is(For)) freeze_loop({op});
    if (op->is(For, If) && !op->attributes.flag("frozen")) {
      for (const auto& inner : op->blocks) freeze_in(*inner);
    }
    const bool is_peak = block.parent && (op->is(Max) || (op->is(Reduce) && combine_of(op) == Max));
    if (is_peak && freezes_alone(op->result())) freeze(op->result());
  }
}

}  // namespace

bool is_never_negative(const Value* value) {
  const auto sources = [](const Value* x) {
    const Op* op = definer_of(x);
    if (op->is(For, If))
      return filtered(direct_sources(x), [](const Value* y) { return is_float(y->dtype()); });
    if (op->is(Select)) return Values{op->operand(1), op->operand(2)};
    return op->is(Add, Mul)                      ? op->operands
           : op->is(Reduce, Mask, Arrange, Cast) ? Values{op->operand(0)}
                                                 : Values{};
  };
  return std::ranges::all_of(walk_back({value}, sources), [&](const Value* x) {
    const Op* op = definer_of(x);
    if (op->is(Mask) && fill_of(op).as_float() < 0) return false;
    return op->is(Exp, Exp2) || constant_number(x) >= 0.0 || !sources(x).empty();
  });
}

bool have_same_factors(const Rate& a, const Rate& b) {
  return std::ranges::is_permutation(a.factors, b.factors,
                                     [](Value* x, Value* y) { return are_alike(x, y); });
}

void freeze_peaks(Function& function) {
  if (has_op(*function.body, [](const Op* op) { return op->is(Exp, Exp2); }))
    freeze_in(*function.body);
}

std::optional<std::vector<ShiftedExponential>> shifted_exponentials(ForOp loop,
                                                                    const Accumulator& peak) {
  Shift effects;
  ValueSet peaks;
  for (const auto& [rise, old] : peak.rises) peaks.insert({old, rise->result()});
  for (const Value* each : peaks) effects.set(each, of_peak(each));
  std::vector<ShiftedExponential> found;
  bool is_known = true;
  walk(loop.op->body(), [&](Op* op) {
    if (op->results.size() != 1 || !op->blocks.empty() || peaks.contains(op->result())) return;
    effects.describe(op);
    if (!op->is(Exp, Exp2)) return;
    const Effect argument = effects.of(op->operand(0));
    if (argument.kind == Effect::Added) found.push_back({op, argument.rate, argument.dims});
    is_known &= argument.kind == Effect::Added || argument.is_same();
  });
  return is_known ? std::optional(found) : std::nullopt;
}

}  // namespace tile::gradient
