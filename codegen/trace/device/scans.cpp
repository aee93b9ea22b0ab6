// Scans, folds and sorts: in each step a lane meets the one at a distance that is a power of two.
#include <algorithm>

#include "codegen/ir/formula.h"
#include "codegen/trace/device/control.h"
#include "codegen/trace/device/cuts.h"
#include "codegen/trace/device/lanes.h"
#include "codegen/trace/device/ops.h"

namespace tile::trace {
namespace {

// No axis has more than 2^30 lanes.
constexpr int kMaxDoublings = 30;

// How often 1 must double to reach the block size. It is a constant once the config is bound.
Value* doublings(Tracer& tracer, Dim dim) {
  Builder b = tracer.prologue();
  Value* size = tracer.is_whole(dim)
                    ? tracer.integer(tracer.axis(dim).attributes.integer("size")).value
                    : tracer.block_size(dim);
  Value* total = b.integer(0, size->dtype());
  for (int i = 0; i < kMaxDoublings; ++i) {
    Value* is_short = b.less(b.integer(int64_t{1} << i, size->dtype()), size);
    total = b.add(total, b.cast(is_short, size->dtype()));
  }
  return total;
}

using Step = std::function<Operands(Expr number, const Operands&)>;

Operands repeat(Tracer& tracer, Value* times, const Operands& initial, const Step& step) {
  const Range range{tracer.integer(0), {times}, tracer.integer(1), std::nullopt, std::nullopt};
  const LoopEntry entry = begin_loops(tracer, {range}, initial);
  Builder inside = tracer.builder();
  const Operands next = step({&inside, entry.pieces[0].begin.value}, entry.carried);
  return end_loops(tracer, 1, entry.carried, next);
}

Expr power_of_two(Expr exponent) { return 1 << exponent; }

Operands moved(Tracer& tracer, const Operands& values, int64_t dim, Expr index) {
  Operands results;
  for (const Operand& x : values) {
    results.push_back({pick_along(tracer, x.value, dim, index.value, x.shape())});
  }
  return results;
}

Operands chosen(Tracer& tracer, Expr test, const Operands& a, const Operands& b) {
  Operands results;
  for (size_t i = 0; i < a.size(); ++i) results.push_back(where(tracer, {test.value}, a[i], b[i]));
  return results;
}

Operands combined(Tracer& tracer, const Combine& combine, const Operands& a, const Operands& b) {
  Operands results = combine(a, b);
  if (results.size() != a.size()) {
    throw UserError("InvalidAPIUsage", cat("The combining function must return ", a.size(),
                                           " values, but returns ", results.size(), "."));
  }
  for (size_t i = 0; i < a.size(); ++i) {
    if (!results[i].weak && results[i].rank() != a[i].rank()) {
      throw UserError("RankMismatch", "The combining function must work lane by lane.");
    }
    results[i] = conform(tracer, results[i], Form::of(a[i]));
  }
  return results;
}

Operands members(Tracer& tracer, const Operands& inputs) {
  if (inputs.empty()) throw UserError("InvalidAPIUsage", "At least one tensor is needed.");
  return broadcast_together(tracer, inputs);
}

Operands fold_along(Tracer& tracer, const Combine& combine, Operands values, int64_t dim) {
  Shape shape = values[0].shape();
  if (const Dim axis = shape[dim]; axis.is_axis()) {
    values = repeat(tracer, doublings(tracer, axis), values, [&](Expr step, const Operands& own) {
      const Expr from = Expr{step.builder, coordinate(tracer, shape, dim)} + power_of_two(step);
      const Operands both = combined(tracer, combine, own, moved(tracer, own, dim, from));
      return chosen(tracer, from < Expr{step.builder, tracer.block_size(axis)}, both, own);
    });
  }
  shape[dim] = Dim(1);
  for (Operand& x : values) x = {pick_along(tracer, x.value, dim, tracer.integer(0).value, shape)};
  return values;
}

// Added to the position of a padding lane, which then sorts last.
constexpr int kPaddingBit = 1 << kMaxDoublings;

// Of two (value, position) pairs. NaN is the greatest value, and equal values keep their order.
Expr precedes(Builder& b, const Operands& first, const Operands& second, bool descending) {
  const Expr x{&b, (descending ? second : first)[0].value};
  const Expr y{&b, (descending ? first : second)[0].value};
  const Expr i{&b, first[1].value};
  const Expr j{&b, second[1].value};
  const auto is_less = [](Expr p, Expr q) { return (p < q) | (is_nan(q) & equal(p, p)); };
  const Expr by_value = is_less(x, y) | (~is_less(y, x) & (i < j));
  return select((i | j) >= kPaddingBit, i < j, by_value);
}

}  // namespace

Operands scan(Tracer& tracer, const Combine& combine, const Operands& inputs, int64_t dim,
              bool reverse) {
  Operands values = members(tracer, inputs);
  const Shape shape = values[0].shape();
  dim = wrap_dim(dim, std::max<int64_t>(std::ssize(shape), 1));
  if (shape.empty() || !shape[dim].is_axis()) return values;
  const Operands given = values;
  for (const Operand& x : given) require_known_cut(tracer, x.value, dim);
  Value* count = live_count(tracer, with_cuts_of(tracer, given[0], given).value, dim);
  // Where padding lies among the live lanes, a flag says whether a lane holds anything yet.
  const bool has_gaps = tracer.has_gaps(shape[dim]);
  if (has_gaps) values.push_back({live_mask(tracer, shape, given, dim)});
  const auto step = [&](Expr number, const Operands& carried) {
    Builder* b = number.builder;
    const Expr here{b, coordinate(tracer, shape, dim)};
    const Expr from = reverse ? here + power_of_two(number) : here - power_of_two(number);
    const Expr exists = reverse ? from < Expr{b, count} : from >= 0;
    Operands own = carried;
    Operands other = moved(tracer, own, dim, from);
    if (!has_gaps) return chosen(tracer, exists, combined(tracer, combine, other, own), own);
    const Expr has_own{b, own.back().value};
    const Expr has_other = exists & Expr{b, other.back().value};
    own.pop_back();
    other.pop_back();
    const Operands both = chosen(tracer, has_own, combined(tracer, combine, other, own), other);
    Operands next = chosen(tracer, has_other, both, own);
    next.push_back({(has_own | has_other).value});
    return next;
  };
  values = repeat(tracer, doublings(tracer, shape[dim]), values, step);
  // {reverse} also tells a target that this loop is a scan, and so may be regrouped.
  if (!has_gaps) values[0].value->op->attributes.set("reverse", int64_t{reverse});
  values.resize(inputs.size());
  for (Operand& x : values) x = with_cuts_of(tracer, x, given);
  return values;
}

Operand cumulate(Tracer& tracer, const std::string& name, Operand x, int64_t dim, bool reverse) {
  const DType dtype = is_float(x.dtype()) ? x.dtype() : DType::I64;
  dim = wrap_dim(dim, std::max(x.rank(), 1));
  if (x.rank() == 0) return cast(tracer, x, dtype);
  const Operand wide = cast(tracer, x, widened(dtype));
  const Scalar identity = identity_of(name == "add" ? OpKind::Add : OpKind::Mul, wide.dtype());
  const auto combine = [&](const Operands& a, const Operands& b) {
    return Operands{pointwise(tracer, name, {a[0], b[0]})};
  };
  const Operand filled{fill_padding(tracer, wide.value, dim, identity)};
  const Operand result = scan(tracer, combine, {filled}, dim, reverse)[0];
  // For a target that has a quicker way than the loop.
  if (Op* loop = unmarked(result.value)->defined_by(OpKind::For);
      result.value != filled.value && loop && loop->results.size() == 1) {
    loop->attributes.set("scan", name);
    loop->attributes.set("dim", dim);
  }
  return cast(tracer, result, dtype);
}

Operands fold(Tracer& tracer, const Combine& combine, const Operands& inputs,
              std::optional<int64_t> dim, const Operands& fills, bool keepdim) {
  Operands values = members(tracer, inputs);
  if (fills.size() != values.size()) {
    throw UserError("InvalidAPIUsage", "`other` must be one number, or one for each tensor.");
  }
  const Shape shape = values[0].shape();
  Ints dims(dim ? 1 : shape.size());
  std::iota(dims.begin(), dims.end(), dim ? wrap_dim(*dim, std::ssize(shape)) : 0);
  const Operand live{dim ? live_mask(tracer, shape, values, dims[0])
                         : live_mask(tracer, shape, values)};
  for (const int64_t each : dims) require_known_cut(tracer, values[0].value, each);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = where(tracer, live, values[i], full(tracer, {}, fills[i], values[i].dtype()));
  }
  for (const int64_t each : dims) values = fold_along(tracer, combine, values, each);
  for (Operand& x : values) x = keepdim ? x : squeeze(tracer, x, dims);
  return values;
}

// A bitonic network in which every exchange moves the lesser element down, so that it serves any
// length: a partner past the end would never move.
std::pair<Operand, Operand> sort(Tracer& tracer, Operand x, int64_t dim, bool descending) {
  const Shape shape = x.shape();
  dim = wrap_dim(dim, std::max(x.rank(), 1));
  if (x.rank() == 0 || !shape[dim].is_axis()) {
    return {x, full(tracer, shape, tracer.integer(0), DType::I64)};
  }
  // The result has its live lanes first, which the mask of a merged axis could not say.
  if (tracer.has_gaps(shape[dim]) && !tracer.row_lengths(shape[dim])) {
    require_unpadded(tracer, shape[dim], "A sort");
  }
  require_known_cut(tracer, x.value, dim);
  const auto exchange = [&](Expr pattern, const Operands& own) {
    Builder* b = pattern.builder;
    const Expr here{b, coordinate(tracer, shape, dim)};
    const Expr partner = here ^ pattern;
    const Operands other = moved(tracer, own, dim, partner);
    const Expr swaps = precedes(*b, other, own, descending) ^ (partner < here);
    return chosen(tracer, swaps & (partner < Expr{b, tracer.block_size(shape[dim])}), other, own);
  };
  const auto merge = [&](Expr level, const Operands& runs) {
    return repeat(tracer, (level + 1).value, runs, [&](Expr step, const Operands& own) {
      const Expr span = power_of_two(Expr{step.builder, level.value} - step);
      return exchange(select(equal(step, 0), span * 2 - 1, span), own);
    });
  };
  Builder b = tracer.builder();
  const Expr here{&b, b.cast(coordinate(tracer, shape, dim), DType::I32)};
  const Expr position = select({&b, live_mask(tracer, shape, {x}, dim)}, here, here | kPaddingBit);
  const Operand keys = cast(tracer, x, x.dtype() == DType::Bool ? DType::I32 : widened(x.dtype()));
  const Operands sorted =
      repeat(tracer, doublings(tracer, shape[dim]), {keys, {position.value}}, merge);
  const Expr order = Expr{&b, sorted[1].value} & (kPaddingBit - 1);
  return {with_cuts_of(tracer, cast(tracer, sorted[0], x.dtype()), {x}),
          with_cuts_of(tracer, cast(tracer, {order.value}, DType::I64), {x})};
}

}  // namespace tile::trace
