#include "codegen/passes/share_loops/split_accumulation.h"

#include <algorithm>
#include <limits>

#include "codegen/passes/share_loops/parts.h"

namespace tile {
namespace {

using enum OpKind;

double greatest_finite(DType dtype) {
  return dtype == DType::F64 ? std::numeric_limits<double>::max()
                             : std::numeric_limits<float>::max();
}

// As an `arrange` by `dims` of each part.
Value* spread(Builder& builder, Value* parts, const Ints& dims, const Type& like) {
  Ints shifted{0};
  for (const int64_t dim : dims) shifted.push_back(dim < 0 ? -1 : dim + 1);
  return builder.arrange(parts, shifted, like.shape);
}

}  // namespace

SplitAccumulation::SplitAccumulation(ForOp loop)
    : loop_(loop), accumulators_(accumulators_of(loop).value_or(std::vector<Accumulator>{})) {
  for (size_t i = 0; i < accumulators_.size(); ++i) {
    if (accumulators_[i].contest) standings_[i] = record_standing(loop_, i, accumulators_);
  }
}

bool SplitAccumulation::is_plain(size_t i, OpKind combine) const {
  const Accumulator& own = accumulators_[i];
  return own.combine == combine && !own.peak && !own.best && !own.contest &&
         !contains(accumulators_, i, &Accumulator::peak);
}

void SplitAccumulation::start_part(const Expr& is_first) const {
  for (size_t i = 0; i < accumulators_.size(); ++i) {
    if (!accumulators_[i].best) start_once(loop_, i, accumulators_[i].combine, is_first.value);
    if (!accumulators_[i].rises.empty()) keep_finite(i, is_first);
  }
}

Values SplitAccumulation::combine(Builder& builder, const Values& parts, Value* live_parts) const {
  Values winners(parts.size());
  for (const auto& [i, standing] : standings_) {
    winners[i] = find_winners(builder, parts, i, accumulators_[i], standing, live_parts);
  }
  Values totals(parts.size());
  for (const bool is_relative : {false, true}) {
    for (size_t i = 0; i < parts.size(); ++i) {
      const Accumulator& accumulator = accumulators_[i];
      if (accumulator.peak.has_value() != is_relative) continue;
      Value* terms = parts[i];
      const Type& type = terms->type;
      // Of a prize, one part is left. -0 changes no float that it is added to.
      const OpKind combine = !accumulator.best           ? accumulator.combine
                             : type.dtype == DType::Bool ? Or
                                                         : Add;
      const Scalar neutral = accumulator.best && is_float(type.dtype)
                                 ? Scalar::of_float(-0.0)
                                 : identity_of(combine, type.dtype);
      if (const auto peak = accumulator.peak) {
        Value* weight = weights(builder, i, parts[*peak], totals[*peak]);
        terms = builder.mul(
            terms, spread(builder, builder.cast(weight, type.dtype), accumulator.peak_dims, type));
      } else if (const auto best = accumulator.best) {
        terms = builder.select(spread(builder, winners[*best], accumulator.best_dims, type), terms,
                               builder.constant(neutral, Type::scalar(type.dtype)));
      }
      terms = builder.value(Mask, {terms, live_parts}, type,
                            {{"dim", 0}, {"fill", to_attribute(neutral, type.dtype)}});
      totals[i] = builder.reduce(terms, 0, combine);
    }
  }
  return totals;
}

Expr SplitAccumulation::rate_of(Builder& builder, const Rate& rate, DType dtype) const {
  Expr product(&builder, builder.real(rate.number, dtype));
  for (Value* factor : rate.factors) {
    product = product * Expr(&builder, hoisted(builder, factor, loop_.op)).to(dtype);
  }
  return product;
}

// The least that a maximum is taken for, which stays finite whatever the loop multiplies it by.
Expr SplitAccumulation::floor_of(Builder& builder, size_t peak) const {
  const DType dtype = loop_.carried(peak)->dtype();
  Expr most(&builder, builder.real(1, dtype));
  for (const Rate& multiple : accumulators_[peak].multiples) {
    const Expr rate = abs(rate_of(builder, multiple, dtype));
    most = max(most, select(rate > 1, rate * 2, 1));
  }
  return Expr(-greatest_finite(dtype)) / most;
}

// What moves each part of a sum from its own maximum to the greatest.
Value* SplitAccumulation::weights(Builder& builder, size_t sum, Value* peaks, Value* peak) const {
  const Accumulator& accumulator = accumulators_[sum];
  const DType dtype = peak->dtype();
  const Expr floor = floor_of(builder, *accumulator.peak);
  const auto finite = [&](Value* tile) {
    return min(max(Expr(&builder, tile), floor), greatest_finite(dtype));
  };
  Ints dims = ascending(peak->type.rank());
  dims.insert(dims.begin(), -1);
  const Expr below = finite(peaks) - finite(builder.arrange(peak, dims, peaks->type.shape));
  return (below * rate_of(builder, accumulator.rate, dtype)).apply(Exp2).value;
}

// A part may begin with terms that are all -inf where the whole loop would not, and -inf less
// itself is NaN. The first part begins as the whole does, and so is left as it is.
void SplitAccumulation::keep_finite(size_t peak, const Expr& is_first) const {
  const Expr floor = select(is_first, -kInfinity, floor_of(*is_first.builder, peak));
  for (const auto& [rise, old] : accumulators_[peak].rises) {
    for (Value* value : {old, rise->result()}) {
      Builder builder =
          value == old ? Builder::at_start(*rise->parent, rise->location) : Builder::after(rise);
      Value* finite = builder.max(value, floor.value);
      for (Op* user : rise->parent->snapshot()) {
        if (user != rise && user != finite->op && !user->is(Yield))
          std::ranges::replace(user->operands, value, finite);
      }
    }
  }
}

}  // namespace tile
