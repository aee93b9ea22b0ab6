#include "codegen/trace/device/control.h"

#include <algorithm>
#include <unordered_set>

#include "codegen/analysis/trip_counts.h"
#include "codegen/trace/device/ops.h"

namespace tile::trace {
namespace {

// A range whose bounds have one dtype.
struct Bounds {
  Value* begin;
  Value* end;
  Value* step;
  std::optional<Dim> dim;
  int64_t axis;  // The one whose block size is the step, or -1.

  bool ascends() const {
    return dim || step->defined_by(OpKind::BlockSize) || constant_int(step) > 0;
  }
};

Bounds bounds_of(Tracer& tracer, const Range& range) {
  const Operand step = range.dim ? Operand{tracer.block_size(*range.dim)} : range.step;
  DType dtype = tracer.options().index_dtype;
  for (const Operand& bound : {range.begin, range.end, step}) {
    if (bound.rank() != 0 || !is_int(bound.dtype())) {
      throw UserError("TypeInferenceError", "The bounds of a loop must be integer scalars.");
    }
    if (bytes_of(bound.dtype()) == 8) dtype = DType::I64;
  }
  if (constant_int(step.value) == 0) throw UserError("InvalidTileRange", "A step cannot be 0.");
  int64_t axis = range.dim ? range.dim->axis : -1;
  if (const Op* size = step.value->defined_by(OpKind::BlockSize))
    axis = size->attributes.integer("axis");
  Builder b = tracer.builder();
  return {b.cast(range.begin.value, dtype), b.cast(range.end.value, dtype),
          b.cast(step.value, dtype), range.dim, axis};
}

Value* at_least_zero(Builder& b, Value* value) {
  const Op* param = value->defined_by(OpKind::Param);
  return param && param->attributes.integer("min", -1) >= 0 ? value
                                                            : b.apply(OpKind::Max, value, 0);
}

Value* trip_count(Builder& b, const Bounds& bounds) {
  if (bounds.ascends()) {
    Value* extent = at_least_zero(b, b.sub(bounds.end, bounds.begin));
    return b.apply(OpKind::FloorDiv, {b.add(extent, b.add(bounds.step, -1)), bounds.step});
  }
  Value* negated = b.apply(OpKind::FloorDiv, {b.sub(bounds.begin, bounds.end), bounds.step});
  return at_least_zero(b, b.apply(OpKind::Neg, {negated}));
}

Value* origin_of_trip(Builder& b, const Bounds& bounds, Value* trip) {
  return b.add(bounds.begin, b.mul(trip, bounds.step));
}

// Call it in the loop's body.
Piece start_piece(Tracer& tracer, const Bounds& bounds, Value* origin) {
  Builder b = tracer.builder();
  if (!bounds.dim || !bounds.dim->is_axis()) return {{origin, true}, {b.add(origin, 1), true}};
  Value* count = b.min(b.sub(bounds.end, origin), bounds.step);
  count->name = tracer.axis(*bounds.dim).name + "_count";
  tracer.set_count(*bounds.dim, b.cast(count, tracer.options().index_dtype));
  return {{origin, true}, {b.add(origin, count), true}};
}

void check_not_nested(const Tracer& tracer, const Bounds& bounds) {
  if (bounds.dim && tracer.is_tiling(*bounds.dim)) {
    throw UserError("NestedDeviceLoopsConflict",
                    cat("The block size of `", tracer.axis(*bounds.dim).name,
                        "` is already in use by an enclosing loop; register another."));
  }
}

std::string describe(const Tracer& tracer, Operand x) {
  if (x.weak) return is_float(x.dtype()) ? "a float" : "an int";
  return cat(name_of(x.dtype()), tracer.describe(x.shape()));
}

Operands with_forms(const Values& values, const std::vector<Form>& forms) {
  Operands results;
  for (size_t i = 0; i < forms.size(); ++i) results.push_back({values[i], forms[i].weak});
  return results;
}

// Turns an `if` that only computes scalars into selects, which the analyses see through.
Values flatten_branch(Op* branch) {
  const auto is_cheap = [](const std::unique_ptr<Op>& op) {
    const auto is_scalar = [](const Value* value) { return value->type.is_scalar(); };
    return (is_elementwise(op->kind) || op->is(OpKind::Constant, OpKind::Yield)) &&
           std::ranges::all_of(op->operands, is_scalar) &&
           std::ranges::all_of(op->result_values(), is_scalar);
  };
  for (const auto& block : branch->blocks) {
    if (!std::ranges::all_of(block->ops, is_cheap)) return branch->result_values();
  }
  for (const auto& block : branch->blocks) {
    while (block->ops.size() > 1) block->ops.front()->move_before(branch);
  }
  Builder b = Builder::before(branch);
  Values chosen = mapped(branch->result_values(), [&](const Value* result) {
    return b.select(branch->operand(0), yielded_for(result, 0), yielded_for(result, 1));
  });
  branch->erase();
  return chosen;
}

// The ops before the grid that read memory, assert or make a tile, and those that follow from them.
std::vector<Op*> ops_for_the_device(const Block& body) {
  std::vector<Op*> ops;
  std::unordered_set<const Op*> found;
  const auto is_late = [&](const Op* op) {
    return has_trait(op->kind, kReads) || op->is(OpKind::Assert) ||
           std::ranges::any_of(op->operands, [&](Value* x) { return found.contains(x->op); }) ||
           (!op->results.empty() && op->result()->type.is_tile());
  };
  const auto holds_late = [&](const auto& block) { return has_op(*block, is_late); };
  for (Op* op : body.snapshot()) {
    if (!is_late(op) && std::ranges::none_of(op->blocks, holds_late)) continue;
    ops.push_back(op);
    found.insert(op);
  }
  return ops;
}

// Enough to fill any device, and few enough that those with no piece cost little.
constexpr int64_t kSharingPrograms = 1024;

// For counts that only the device can compute: a fixed number of programs take turns at the pieces.
// Returns the trips of the current piece.
Values begin_sharing_grid(Tracer& tracer, const std::vector<Op*>& late, const Values& counts) {
  Builder outside = tracer.builder();
  Op* grid = outside.create(OpKind::Grid, {outside.integer(kSharingPrograms)});
  Block& body = grid->add_block();
  tracer.enter(body);
  Builder b = tracer.builder();
  Value* first = b.cast(body.add_argument(Type::scalar(DType::I32)), DType::I64);
  for (Op* op : late) op->move_before(first->op);
  Value* total = b.integer(1, DType::I64);
  for (Value* count : counts) total = b.mul(total, b.cast(count, DType::I64));
  Block& turn =
      b.create(OpKind::For, {first, total, b.integer(kSharingPrograms, DType::I64)})->add_block();
  tracer.enter(turn);
  Builder inside = tracer.builder();
  Value* rest = turn.add_argument(first->type);
  Values trips(counts.size());
  for (size_t i = counts.size(); i-- > 0;) {
    Value* count = inside.cast(counts[i], DType::I64);
    Value* trip = i == 0 ? rest : inside.natural(OpKind::Rem, rest, count);
    trips[i] = inside.cast(trip, counts[i]->dtype());
    rest = inside.natural(OpKind::Div, rest, count);
  }
  return trips;
}

Values begin_plain_grid(Tracer& tracer, const Values& counts, const Ints& axes) {
  Block& body = tracer.builder().create(OpKind::Grid, counts, {}, {{"axes", axes}})->add_block();
  tracer.enter(body);
  return mapped(counts, [&](const Value* count) { return body.add_argument(count->type); });
}

}  // namespace

Operand jagged_end(Tracer& tracer, Operand lengths) {
  const auto is_tile = [&](Dim dim) { return !dim.is_axis() || tracer.is_tiling(dim); };
  if (lengths.rank() == 0 || !std::ranges::all_of(lengths.shape(), is_tile)) {
    throw UserError("InvalidJaggedTileUsage",
                    "Each axis of the lengths must be an enclosing tile.");
  }
  if (!is_int(lengths.dtype())) {
    throw UserError("InvalidJaggedTileUsage", "The lengths must be integers.");
  }
  return reduce(tracer, "amax", cast(tracer, lengths, tracer.options().index_dtype), {}, false);
}

Form common_form(const Tracer& tracer, Operand a, Operand b, std::optional<DType> dtype) {
  const DType first = dtype.value_or(a.dtype());
  const DType second = dtype.value_or(b.dtype());
  if (a.weak && b.weak) return {Type::scalar(promote(first, second)), true};
  const auto absorbs = [](Operand tensor, Operand number) {
    return number.weak && category_of(number.dtype()) <= category_of(tensor.dtype());
  };
  if (absorbs(a, b)) return {a.value->type.with(first)};
  if (absorbs(b, a)) return {b.value->type.with(second)};
  const auto same = [&](Dim x, Dim y) {
    return lines_up(tracer, x, y) || is_rounded_up(tracer, x, y) || is_rounded_up(tracer, y, x);
  };
  if (first == second && std::ranges::equal(a.shape(), b.shape(), same)) {
    return {Type::tile(first, broadcast_shapes(tracer, a.shape(), b.shape()))};
  }
  throw UserError("ControlFlowTensorMismatch", cat("is ", describe(tracer, a), " on one path and ",
                                                   describe(tracer, b), " on another"));
}

Operand conform(Tracer& tracer, Operand x, const Form& form) {
  return {broadcast_to(tracer, cast(tracer, x, form.type.dtype), form.type.shape).value, form.weak};
}

Op* yield(Tracer& tracer, const Operands& operands, const std::vector<Form>& forms) {
  TILE_CHECK(operands.size() == forms.size(), "wrong number of values");
  Values values;
  for (size_t i = 0; i < forms.size(); ++i) {
    values.push_back(conform(tracer, operands[i], forms[i]).value);
  }
  tracer.builder().create(OpKind::Yield, std::move(values));
  return tracer.leave();
}

std::vector<Piece> begin_grid(Tracer& tracer, const std::vector<Range>& ranges) {
  Builder outside = tracer.builder();
  std::vector<Bounds> all;
  Values counts;
  for (const Range& range : ranges) {
    all.push_back(bounds_of(tracer, range));
    counts.push_back(trip_count(outside, all.back()));
  }
  const std::vector<Op*> late = ops_for_the_device(outside.block());
  const Values trips = late.empty() ? begin_plain_grid(tracer, counts, mapped(all, &Bounds::axis))
                                    : begin_sharing_grid(tracer, late, counts);
  Builder inside = tracer.builder();
  std::vector<Piece> pieces;
  for (const Bounds& bounds : all) {
    check_not_nested(tracer, bounds);
    Value* trip = trips[pieces.size()];
    pieces.push_back(start_piece(tracer, bounds, origin_of_trip(inside, bounds, trip)));
  }
  return pieces;
}

LoopEntry begin_loops(Tracer& tracer, const std::vector<Range>& ranges, const Operands& initial) {
  LoopEntry entry{{}, initial};
  for (const Range& range : ranges) {
    const Bounds bounds = bounds_of(tracer, range);
    check_not_nested(tracer, bounds);
    Builder b = tracer.builder();
    const DType dtype = bounds.begin->dtype();
    // `for` only ascends, so any other loop counts its trips.
    Op* op = b.create(
        OpKind::For, bounds.ascends()
                         ? Values{bounds.begin, bounds.end, bounds.step}
                         : Values{b.integer(0, dtype), trip_count(b, bounds), b.integer(1, dtype)});
    if (bounds.axis >= 0 && bounds.ascends()) op->attributes.set("axis", bounds.axis);
    Block& body = op->add_block();
    Value* index = body.add_argument(Type::scalar(dtype));
    for (Operand& carried : entry.carried) {
      op->operands.push_back(carried.value);
      op->add_result(carried.value->type);
      carried.value = body.add_argument(carried.value->type);
    }
    tracer.enter(body);
    Builder inside = tracer.builder();
    Value* origin = bounds.ascends() ? index : origin_of_trip(inside, bounds, index);
    entry.pieces.push_back(start_piece(tracer, bounds, origin));
    if (range.lengths && range.dim) {
      tracer.set_row_lengths(*range.dim,
                             inside.sub(inside.cast(range.lengths->value, dtype), origin));
    }
  }
  return entry;
}

void make_while(Tracer& tracer, int depth) {
  Op* loop = tracer.builder().block().parent;
  for (int i = 0; i < depth; ++i, loop = loop->parent->parent) {
    loop->attributes.set("while", int64_t{1});
  }
}

int64_t count_ops_in(const Tracer& tracer, DType dtype) {
  const auto has_dtype = [&](const Value* value) { return value->dtype() == dtype; };
  return std::ssize(find_all(tracer.builder().block(), [&](const Op* op) {
    if (op->is(OpKind::Arrange)) return false;
    return std::ranges::any_of(op->result_values(), has_dtype) ||
           (!op->is(OpKind::Cast) && std::ranges::any_of(op->operands, has_dtype));
  }));
}

Operands end_loops(Tracer& tracer, int depth, const Operands& carried, const Operands& next) {
  const std::vector<Form> forms = mapped(carried, Form::of);
  Operands values;
  for (size_t i = 0; i < forms.size(); ++i) values.push_back(conform(tracer, next.at(i), forms[i]));
  values = skip_padding(tracer, depth, carried, std::move(values));
  for (int i = 0; i < depth; ++i)
    values = with_forms(yield(tracer, values, forms)->result_values(), forms);
  return values;
}

void abandon_loops(Tracer& tracer, int depth) {
  for (int i = 0; i < depth; ++i) tracer.leave()->erase();
}

void begin_if(Tracer& tracer, Operand condition) {
  Value* test =
      cast(tracer, condition.rank() == 0 ? condition : item(tracer, condition), DType::Bool).value;
  tracer.enter(tracer.builder().create(OpKind::If, {test})->add_block());
}

void begin_else(Tracer& tracer) { tracer.enter(tracer.leave()->add_block()); }

Operands end_if(Tracer& tracer, const Operands& if_true, const Operands& if_false,
                const std::vector<Form>& forms) {
  Op* op = yield(tracer, if_false, forms);
  tracer.enter(op->body(0));
  yield(tracer, if_true, forms);
  for (const Form& form : forms) op->add_result(form.type);
  return with_forms(flatten_branch(op), forms);
}

}  // namespace tile::trace
