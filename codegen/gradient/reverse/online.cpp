// The adjoint of a frozen loop: an online softmax. Each trip is replayed with the final maximum.
//
// Since any maximum will do, a loop of 16-bit dots takes the one at which its total weight is 1.
// The division that follows the loop then folds away, and the incoming gradient goes to the dots as
// it is loaded. The maximum and the logarithm of the total are subtracted one after the other,
// since a large maximum would round the logarithm away.
#include <numbers>

#include "codegen/gradient/reverse/shifts.h"
#include "codegen/gradient/reverse/sweep.h"
#include "codegen/ir/formula.h"

namespace tile::gradient {
namespace {

using enum OpKind;

Expr value_of_rate(Builder& b, const Rate& rate, DType dtype, const ValueMap& primal) {
  Expr product{&b, b.real(rate.number, dtype)};
  for (Value* factor : rate.factors) product = product * Expr{&b, b.cast(primal(factor), dtype)};
  return product;
}

// The sum of the weights that go with a maximum, if the others can be divided by it.
std::optional<size_t> total_of(ForOp loop, const std::vector<Accumulator>& all, size_t peak) {
  const auto exponentials = shifted_exponentials(loop, all[peak]);
  for (size_t i = 0; exponentials && i < all.size(); ++i) {
    const auto suits = [&](const auto& other) {
      return have_same_factors(other.rate, all[i].rate);
    };
    const auto agrees = [&](const Accumulator& sum) { return sum.peak != peak || suits(sum); };
    const bool is_total = all[i].peak == peak &&
                          loop.carried(i)->type == loop.carried(peak)->type &&
                          all[i].peak_dims == ascending(loop.carried(i)->type.rank());
    if (is_total && is_never_negative(loop.op->result(i)) &&
        std::ranges::all_of(*exponentials, suits) && std::ranges::all_of(all, agrees))
      return i;
  }
  return std::nullopt;
}

}  // namespace

bool may_be_normalised(const Op* op) {
  const auto is_narrow = [](const Op* each) {
    return is_dot(each) && is_narrow_float(each->operand(0)->dtype());
  };
  return op->is(For) && op->attributes.flag("frozen") && has_op(op->body(), is_narrow);
}

void Sweep::normalise(Builder& b, ForOp loop) {
  const auto all = accumulators_of(loop).value();
  for (size_t i = 0; i < all.size(); ++i) {
    if (all[i].rises.empty()) continue;
    const Value* result = loop.op->result(i);
    const Expr peak{&b, primal_(loop.op->result(i))};
    Gauge& gauge = gauges_[result] = {select(equal(peak, -kInfinity), 0, peak).value, nullptr};
    // A forward pass that is differentiated in turn has the sums themselves as results.
    const auto is_result = [&](const Value* x) {
      return std::ranges::any_of(
          uses_.of(x), [&](const Op* user) { return kernel_.accesses(user, Binding::Forward); });
    };
    const auto place =
        may_be_normalised(loop.op) && std::ranges::none_of(loop.op->result_values(), is_result)
            ? total_of(loop, all, i)
            : std::nullopt;
    if (!place) continue;
    const Expr total{&b, primal_(loop.op->result(*place))};
    // A total of 0 is taken for one that is too small to show beside anything added to it.
    const Expr log_total = select(total > 0, total, 0x1p-40).apply(Log2);
    gauge.log_total = log_total.value;
    const Rate& rate = all[*place].rate;
    primal_.set(result, (peak + log_total / value_of_rate(b, rate, peak.dtype(), primal_)).value);
    for (size_t k = 0; k < all.size(); ++k) {
      if (all[k].peak != i) continue;
      Value* sum = primal_(loop.op->result(k));
      Value* scale =
          (log_total * (-all[k].rate.number / rate.number)).apply(Exp2).to(sum->dtype()).value;
      primal_.set(loop.op->result(k),
                  k == *place ? filled(b, sum->type, 1)
                              : b.mul(sum, b.arrange(scale, all[k].peak_dims, sum->type.shape)));
    }
  }
}

void Sweep::through_online(Builder& b, ForOp loop, Adjoints& adjoints) {
  const auto all = accumulators_of(loop).value();
  const auto outer_peaks = peaks_;
  const auto outer_corrections = corrections_;
  std::vector<Carried> roles(all.size(), Carried::Other);
  std::vector<std::pair<Value*, Adjoint>> initials;
  for (size_t i = 0; i < all.size(); ++i) {
    const Accumulator& each = all[i];
    if (each.combine == Add && !each.best)
      roles[i] = each.peak ? Carried::RelativeSum : Carried::Sum;
  }
  for (size_t i = 0; i < all.size(); ++i) {
    const Accumulator& each = all[i];
    if (each.rises.empty()) continue;
    const Gauge gauge = gauges_.at(loop.op->result(i));
    for (const auto& [rise, old] : each.rises) peaks_[old] = peaks_[rise->result()] = gauge.peak;
    const double rate = gauge.log_total ? all[total_of(loop, all, i).value()].rate.number : 1;
    for (const auto& [op, own, dims] : gauge.log_total ? shifted_exponentials(loop, each).value()
                                                       : std::vector<ShiftedExponential>()) {
      Value* shift =
          (Expr{&b, gauge.log_total} * (own.number / rate)).to(op->result()->dtype()).value;
      corrections_[op] = [shift, dims, shape = op->result()->type.shape](Builder& at) {
        return at.arrange(shift, dims, shape);
      };
    }
    // What a sum starts from has decayed since the first maximum.
    for (size_t k = 0; k < all.size(); ++k) {
      const auto d = all[k].peak == i && constant_number(loop.initial(k)) != 0.0
                         ? adjoints.take(loop.op->result(k))
                         : std::nullopt;
      if (!d) continue;
      adjoints.add(b, loop.op->result(k), *d);
      const DType dtype = loop.carried(k)->dtype();
      const Expr fall = (Expr{&b, primal_(loop.initial(i))} - Expr{&b, gauge.peak}).to(dtype);
      Expr exponent = fall * value_of_rate(b, all[k].rate, dtype, primal_);
      if (gauge.log_total)
        exponent = exponent - Expr{&b, gauge.log_total} * (all[k].rate.number / rate);
      Value* decay = b.arrange(exponent.apply(Exp2).to(dtype).value, all[k].peak_dims,
                               loop.carried(k)->type.shape);
      const Adjoint first = d->with(b.mul(b.cast(d->value, dtype), decay));
      initials.emplace_back(loop.initial(k), first);
      const Op* spread =
          b.value(Arrange, {primal_(loop.initial(i))}, decay->type.with(loop.initial(i)->dtype()),
                  {{"dims", all[k].peak_dims}})
              ->op;
      const Expr slope = value_of_rate(b, all[k].rate, dtype, primal_) * std::numbers::ln2;
      const Adjoint by_lane =
          first.with(b.mul(first.value, primal_(loop.initial(k)))).times(b, slope.value);
      initials.emplace_back(loop.initial(i), summed_over_spread(b, spread, by_lane));
    }
  }
  through_sums(b, loop, roles, adjoints);
  for (const auto& [value, d] : initials) give(b, adjoints, value, d);
  peaks_ = outer_peaks;
  corrections_ = outer_corrections;
}

}  // namespace tile::gradient
