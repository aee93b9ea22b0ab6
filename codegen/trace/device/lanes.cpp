#include "codegen/trace/device/lanes.h"

#include <algorithm>

#include "codegen/ir/pointwise.h"
#include "codegen/trace/device/ops.h"

namespace tile::trace {
namespace {

// How many ops of an index are worth computing again to save a trip through memory.
constexpr int kIndexBudget = 64;

bool is_computed_from_coordinates(const Value* x, int& budget) {
  if (x->type.is_scalar()) return true;
  const Op* op = x->op;
  if (!op || --budget < 0) return false;
  if (op->is(OpKind::Iota, OpKind::Constant)) return true;
  const auto computed = [&](const Value* y) { return is_computed_from_coordinates(y, budget); };
  return (op->is(OpKind::Arrange) || is_elementwise(op->kind)) &&
         std::ranges::all_of(op->operands, computed);
}

bool has_computed_operands(const Op* op, int first) {
  int budget = kIndexBudget;
  return std::all_of(op->operands.begin() + first, op->operands.end(),
                     [&](const Value* x) { return is_computed_from_coordinates(x, budget); });
}

// As `pick`, but it may give a scalar. A chain of moves becomes one.
Value* compose(Tracer& tracer, Value* x, const Values& indices, const Shape& shape) {
  if (x->type.is_scalar()) return x;
  Builder b = tracer.builder();
  const Op* op = x->op;
  const auto operands_from = [&](size_t first) {
    return mapped(std::span(op->operands).subspan(first),
                  [&](Value* operand) { return compose(tracer, operand, indices, shape); });
  };
  if (is_constant(x)) return b.constant(value_of(op), Type::scalar(x->dtype()));
  if (x->defined_by(OpKind::Iota)) return b.cast(indices[0], x->dtype());
  if (x->defined_by(OpKind::Arrange)) {
    Values inner(op->operand(0)->type.rank(), tracer.integer(0).value);
    const Ints& dims = op->attributes.ints("dims");
    for (size_t i = 0; i < dims.size(); ++i) {
      if (dims[i] >= 0) inner[dims[i]] = indices[i];
    }
    return compose(tracer, op->operand(0), inner, shape);
  }
  if (x->defined_by(OpKind::Pick) && has_computed_operands(op, 1)) {
    return compose(tracer, op->operand(0), operands_from(1), shape);
  }
  if (op && is_elementwise(op->kind) && !op->is(OpKind::Bitcast) && has_computed_operands(op, 0)) {
    const Values moved = operands_from(0);
    if (op->is(OpKind::Composite)) return function_of(*op).build(b, moved);
    return op->is(OpKind::Cast) ? b.cast(moved[0], x->dtype()) : b.apply(op->kind, moved);
  }
  Values operands{x};
  operands.insert(operands.end(), indices.begin(), indices.end());
  const bool varies = std::ranges::any_of(indices, [](Value* i) { return i->type.is_tile(); });
  return b.value(OpKind::Pick, operands, Type::tile(x->dtype(), varies ? shape : Shape{}));
}

Value* jagged_mask(Tracer& tracer, const Shape& shape, int64_t dim, Value* lengths) {
  Ints dims(shape.size(), -1);
  for (int i = 0; i < lengths->type.rank(); ++i) {
    const Dim parent = lengths->type.shape[i];
    if (!parent.is_axis()) continue;
    const auto found = std::ranges::find(shape, parent);
    if (found == shape.end()) {
      throw UserError("InvalidJaggedTileUsage",
                      cat("A value with the jagged axis `", tracer.describe(shape[dim]),
                          "` must also have the axis `", tracer.describe(parent),
                          "` of its lengths, but the shape is ", tracer.describe(shape), "."));
    }
    dims[found - shape.begin()] = i;
  }
  Builder b = tracer.builder();
  Value* limit = b.arrange(lengths, dims, shape);
  return b.less(coordinate(tracer, shape, dim), limit);
}

}  // namespace

Dim axis_of_length(Tracer& tracer, int64_t length) {
  return tracer.derive_axis({{{}, length}, {}, {}});
}

Value* coordinate(Tracer& tracer, const Shape& shape, int64_t dim) {
  if (!shape.at(dim).is_axis()) return tracer.integer(0).value;
  Builder b = tracer.builder();
  return lane_indices(b, shape, dim, tracer.options().index_dtype);
}

Values unravel(Tracer& tracer, Value* position, const Shape& dims) {
  Builder b = tracer.builder();
  Values all(dims.size());
  for (size_t i = dims.size() - 1; i > 0; --i) {
    all[i] = b.natural(OpKind::Rem, position, tracer.block_size(dims[i]));
    position = b.natural(OpKind::Div, position, tracer.block_size(dims[i]));
  }
  all[0] = position;
  return all;
}

Value* pick(Tracer& tracer, Value* x, const Values& indices, const Shape& shape) {
  return broadcast_to(tracer, {compose(tracer, x, indices, shape)}, shape).value;
}

Value* pick_along(Tracer& tracer, Value* x, int64_t dim, Value* index, const Shape& shape) {
  Values indices = mapped(numbers_below(std::ssize(shape)),
                          [&](int64_t i) { return coordinate(tracer, shape, i); });
  indices.at(dim) = index;
  return pick(tracer, x, indices, shape);
}

Value* gap_mask(Tracer& tracer, const Shape& shape, int64_t dim) {
  if (!tracer.has_gaps(shape.at(dim))) return nullptr;
  if (Value* lengths = tracer.row_lengths(shape[dim])) {
    return jagged_mask(tracer, shape, dim, lengths);
  }
  const Shape merged = tracer.merged_into(shape[dim]);
  const Values parts = unravel(tracer, coordinate(tracer, shape, dim), merged);
  Builder b = tracer.builder();
  Value* live = b.boolean(true);
  for (size_t i = 1; i < merged.size(); ++i) {
    live = b.both(live, b.less(parts[i], tracer.count(merged[i])));
  }
  return broadcast_to(tracer, {live}, shape).value;
}

Value* live_mask(Tracer& tracer, const Shape& shape, int64_t dim) {
  Builder b = tracer.builder();
  Value* live = b.less(coordinate(tracer, shape, dim), tracer.count(shape[dim]));
  Value* gaps = gap_mask(tracer, shape, dim);
  return gaps ? b.both(live, gaps) : live;
}

void require_at_run_time(Tracer& tracer, Value* condition, std::string message) {
  if (constant_int(condition) == 1) return;
  tracer.builder().create(OpKind::Assert, {condition}, {}, {{"message", std::move(message)}});
}

void require_where_defined(Operand condition, std::string message) {
  if (constant_int(condition.value) == 1) return;
  Builder::after(condition.value)
      .create(OpKind::Assert, {condition.value}, {}, {{"message", std::move(message)}});
}

void require_unpadded(Tracer& tracer, Dim dim, std::string_view op) {
  if (!tracer.is_padded(dim)) return;
  const std::string message =
      cat(op, " cannot work along `", tracer.describe(dim),
          "`, which has padding. Subscript the host tensor instead, or make the tiles whole.");
  if (tracer.has_gaps(dim)) throw UserError("UnsupportedOperation", message);
  Value* is_full = tracer.builder().apply(OpKind::Eq, {tracer.count(dim), tracer.block_size(dim)});
  require_at_run_time(tracer, is_full, message);
}

}  // namespace tile::trace
