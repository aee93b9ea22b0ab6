// Scans, folds and sorts. Each becomes one whole op, whose operands say which lanes are padding.
#include <algorithm>

#include "codegen/ir/formula.h"
#include "codegen/trace/device/control.h"
#include "codegen/trace/device/cuts.h"
#include "codegen/trace/device/lanes.h"
#include "codegen/trace/device/ops.h"

namespace tile::trace {
namespace {

// Traces `combine` into the block of a new op, whose operands are `tiles` and then `others`.
Operands combining_op(Tracer& tracer, OpKind kind, Attributes attributes, const Combine& combine,
                      const Operands& tiles, const Values& others) {
  Op* op = tracer.builder().create(kind, values_of(tiles), {}, std::move(attributes));
  Block& body = op->add_block();
  const auto add_argument = [&](Operand x) { return Operand{body.add_argument(x.value->type)}; };
  const Operands left = mapped(tiles, add_argument);
  const Operands right = mapped(tiles, add_argument);
  op->operands.insert(op->operands.end(), others.begin(), others.end());
  tracer.enter(body);
  const Operands combined = combine(left, right);
  if (combined.size() != tiles.size()) {
    throw UserError("InvalidAPIUsage", cat("The combining function must return ", tiles.size(),
                                           " values, but returns ", combined.size(), "."));
  }
  for (size_t i = 0; i < tiles.size(); ++i) {
    if (!combined[i].weak && combined[i].rank() != tiles[i].rank()) {
      throw UserError("RankMismatch", "The combining function must work lane by lane.");
    }
  }
  yield(tracer, combined, mapped(tiles, Form::of));
  return mapped(tiles, [&](Operand x) { return Operand{op->add_result(x.value->type)}; });
}

Operands members(Tracer& tracer, const Operands& inputs) {
  if (inputs.empty()) throw UserError("InvalidAPIUsage", "At least one tensor is needed.");
  return broadcast_together(tracer, inputs);
}

Operands fold_along(Tracer& tracer, const Combine& combine, Operands values, int64_t dim) {
  Shape shape = values[0].shape();
  if (shape[dim].is_axis()) {
    values = combining_op(tracer, OpKind::Fold, {{"dim", dim}}, combine, values,
                          {tracer.block_size(shape[dim])});
  }
  shape[dim] = Dim(1);
  for (Operand& x : values) x = {pick_along(tracer, x.value, dim, tracer.integer(0).value, shape)};
  return values;
}

Operands scan_along(Tracer& tracer, const Combine& combine, const Operands& given,
                    Attributes attributes) {
  const Shape shape = given[0].shape();
  const int64_t dim = attributes.integer("dim");
  if (shape.empty() || !shape[dim].is_axis()) return given;
  for (const Operand& x : given) require_known_cut(tracer, x.value, dim);
  Values limits{live_count(tracer, with_cuts_of(tracer, given[0], given).value, dim)};
  if (tracer.has_gaps(shape[dim]))
    limits.push_back(live_mask(tracer, shape, values_of(given), dim));
  Operands results =
      combining_op(tracer, OpKind::AssociativeScan, std::move(attributes), combine, given, limits);
  for (Operand& x : results) x = with_cuts_of(tracer, x, given);
  return results;
}

}  // namespace

Operands scan(Tracer& tracer, const Combine& combine, const Operands& inputs, int64_t dim,
              bool reverse) {
  const Operands values = members(tracer, inputs);
  dim = wrap_dim(dim, std::max(values[0].rank(), 1));
  return scan_along(tracer, combine, values, {{"dim", dim}, {"reverse", int64_t{reverse}}});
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
  const Attributes attributes{{"combine", name}, {"dim", dim}, {"reverse", int64_t{reverse}}};
  return cast(tracer, scan_along(tracer, combine, {filled}, attributes)[0], dtype);
}

Operands fold(Tracer& tracer, const Combine& combine, const Operands& inputs,
              std::optional<int64_t> dim, const Operands& fills, bool keepdim) {
  Operands values = members(tracer, inputs);
  if (fills.size() != values.size()) {
    throw UserError("InvalidAPIUsage", "`other` must be one number, or one for each tensor.");
  }
  const Shape shape = values[0].shape();
  const Ints dims =
      dim ? Ints{wrap_dim(*dim, std::ssize(shape))} : numbers_below(std::ssize(shape));
  const Operand live{dim ? live_mask(tracer, shape, values_of(values), dims[0])
                         : live_mask(tracer, shape, values_of(values))};
  for (const int64_t each : dims) require_known_cut(tracer, values[0].value, each);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = where(tracer, live, values[i], full(tracer, {}, fills[i], values[i].dtype()));
  }
  for (const int64_t each : dims) values = fold_along(tracer, combine, values, each);
  for (Operand& x : values) x = keepdim ? x : squeeze(tracer, x, dims);
  return values;
}

std::pair<Operand, Operand> sort(Tracer& tracer, Operand x, int64_t dim, bool descending,
                                 std::optional<int64_t> first) {
  const Shape shape = x.shape();
  dim = wrap_dim(dim, std::max(x.rank(), 1));
  if (x.rank() == 0) return {x, full(tracer, shape, tracer.integer(0), DType::I64)};
  Shape kept = shape;
  if (first) kept[dim] = axis_of_length(tracer, *first);
  if (!shape[dim].is_axis()) {
    return {first ? window(tracer, x, dim, 0, *first) : x,
            full(tracer, kept, tracer.integer(0), DType::I64)};
  }
  // The result has its live lanes first, which the mask of a merged axis could not say.
  if (tracer.has_gaps(shape[dim]) && !tracer.row_lengths(shape[dim])) {
    require_unpadded(tracer, shape[dim], "A sort");
  }
  require_known_cut(tracer, x.value, dim);
  Builder b = tracer.builder();
  const Expr here{&b, b.cast(coordinate(tracer, shape, dim), DType::I32)};
  const bool has_padding = tracer.is_padded(shape[dim]) || tracer.has_gaps(shape[dim]) ||
                           live_count(tracer, x.value, dim) != tracer.count(shape[dim]);
  const Expr position =
      has_padding ? select({&b, live_mask(tracer, shape, {x.value}, dim)}, here, here | kPaddingBit)
                  : here;
  const Operand keys = cast(tracer, x, x.dtype() == DType::Bool ? DType::I32 : widened(x.dtype()));
  const Op* op = b.create(OpKind::Sort, {keys.value, position.value, tracer.block_size(shape[dim])},
                          {Type::tile(keys.dtype(), kept), Type::tile(DType::I32, kept)},
                          {{"descending", int64_t{descending}}, {"dim", dim}});
  const Operand order =
      with_cuts_of(tracer, {(Expr{&b, op->result(1)} & (kPaddingBit - 1)).value}, {x});
  // A topk may reach into the padding, which has values of its own.
  const Operand values = has_padding ? Operand{pick_along(tracer, x.value, dim, order.value, kept)}
                                     : cast(tracer, {op->result(0)}, x.dtype());
  return {with_cuts_of(tracer, values, {x}), cast(tracer, order, DType::I64)};
}

}  // namespace tile::trace
