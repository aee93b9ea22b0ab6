#include "codegen/gradient/nest/nest.h"

#include <ranges>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/integers.h"
#include "codegen/analysis/trip_counts.h"
#include "codegen/ir/rewrite.h"

namespace tile::gradient {
namespace {

using enum OpKind;

// A dimension of the grid as the user wrote it, and the value that its index stands for.
struct Range {
  Value* begin;
  Value* end;
  Value* step;
  Value* origin;
};

// The other operand of a binary op.
Value* beside(const Op* op, const Value* one) { return op->operand(op->operand(0) == one ? 1 : 0); }

// From `ceil(extent / step)`. Where that was folded, the tiles' counts still have the end.
Value* end_of(Builder& top, const Range& range, Value* count, const Uses& uses) {
  if (const Op* quotient = count->defined_by(FloorDiv); quotient && !is_constant(count)) {
    Affine extent = Affine::of(quotient->operand(0)) - Affine::of(range.step) + 1;
    const Op* floor = extent.terms.size() == 1 ? extent.terms[0].first->defined_by(Max) : nullptr;
    if (floor && extent.constant == 0 && constant_int(floor->operand(1)) == 0)
      extent = Affine::of(floor->operand(0));
    return (Affine::of(range.begin) + extent).build(top, count->dtype());
  }
  const auto begin = constant_int(range.begin);
  const auto step = constant_int(range.step);
  for (const Op* rest : uses.of(range.origin)) {
    const auto end = rest->is(Sub) ? constant_int(rest->operand(0)) : std::nullopt;
    if (begin && end && step && ceil_div(*end - *begin, *step) == constant_int(count))
      return rest->operand(0);
  }
  return top.add(range.begin, top.mul(count, range.step));
}

std::optional<Range> tiled_range(Builder& top, Value* trip, Value* count, const Uses& uses) {
  const Op* scaled = uses.only(trip);
  if (!scaled || !scaled->is(Mul)) return std::nullopt;
  Range range{top.integer(0, trip->dtype()), nullptr, beside(scaled, trip), scaled->result()};
  if (!is_uniform(range.step) || constant_int(range.step).value_or(1) < 1) return std::nullopt;
  const Op* moved = uses.only(range.origin);
  if (moved && moved->is(Add) && moved->result()->type.is_scalar() &&
      is_uniform(beside(moved, range.origin))) {
    range.begin = beside(moved, range.origin);
    range.origin = moved->result();
  }
  range.end = end_of(top, range, count, uses);
  return range;
}

void move_ops(const Block& from, Op* before) {
  for (Op* op : from.snapshot()) {
    if (!op->is(Yield)) op->move_before(before);
  }
}

void mirror_index(ForOp loop) {
  const Ops users = Uses(loop.op->body()).of(loop.index());
  Builder before = Builder::before(loop.op);
  Value* last =
      before.add(loop.begin(), before.mul(before.add(trip_count(before, loop), -1), loop.step()));
  Builder b = Builder::at_start(loop.op->body(), loop.op->location);
  Value* mirrored = b.sub(last, b.sub(loop.index(), loop.begin()));
  for (Op* user : users) std::ranges::replace(user->operands, loop.index(), mirrored);
}

}  // namespace

void open_grid(Function& function) {
  Op* grid = grid_of(function);
  const Uses uses(grid->body());
  Builder top = Builder::before(grid);
  std::vector<std::pair<Range, Attributes>> ranges;
  for (size_t dim = 0; dim < grid->operands.size(); ++dim) {
    Value* trip = grid->body().argument(dim);
    Value* count = grid->operand(dim);
    const int64_t axis = grid->attributes.has("axes") ? grid->attributes.ints("axes")[dim] : -1;
    if (const auto tiled = axis < 0 ? std::nullopt : tiled_range(top, trip, count, uses)) {
      ranges.push_back({*tiled, {{"dealt", 1}, {"axis", axis}}});
    } else {
      const DType dtype = count->dtype();
      ranges.push_back(
          {{top.integer(0, dtype), count, top.integer(1, dtype), trip}, {{"dealt", 1}}});
    }
  }
  Op* loop = nullptr;
  for (const auto& [range, attributes] : ranges) {
    Builder b = loop ? inside(loop) : top;
    loop = open_loop(b, range.begin, range.end, range.step, attributes);
    ForOp{loop}.index()->name = range.origin->name;
    replace_uses(range.origin, ForOp{loop}.index());
  }
  TILE_CHECK(loop != nullptr, "a grid has no dimension");
  move_ops(grid->body(), loop->body().last());
  remove_dead_code(*function.body);
  grid->erase();
}

void close_grid(Function& function) {
  for (Op* loop : find_all(*function.body, For)) {
    if (loop->attributes.flag("reverse") && !is_grid_loop(loop)) mirror_index({loop});
    loop->attributes.erase("reverse");
  }
  const Ops loops = grid_loops(function);
  Builder top = top_of(function);
  const Values counts = mapped(loops, [&](Op* op) {
    const ForOp loop{op};
    Value* extent = top.sub(loop.end(), loop.begin());
    if (!provably_at_most(0, Affine::of(extent))) extent = top.apply(Max, extent, 0);
    return top.apply(FloorDiv, {top.add(extent, top.add(loop.step(), -1)), loop.step()});
  });
  Op* grid = top.create(Grid, counts, {}, {{"axes", mapped(loops, axis_of)}});
  grid->location = loops[0]->location;
  Builder b(grid->add_block(), grid->location);
  for (Op* op : loops) {
    const ForOp loop{op};
    Value* origin =
        b.add(loop.begin(), b.mul(b.block().add_argument(loop.index()->type), loop.step()));
    origin->name = loop.index()->name;
    replace_uses(loop.index(), origin);
  }
  Op* end = b.create(Yield, {});
  move_ops(loops.back()->body(), end);
  end->erase();
  loops[0]->erase();
}

Ops loops_around(const Op* op) {
  Ops loops;
  for (Op* outer = op->parent->parent; outer; outer = outer->parent->parent) {
    if (outer->is(For)) loops.insert(loops.begin(), outer);
  }
  return loops;
}

Ops grid_loops(const Function& function) { return find_all(*function.body, is_grid_loop); }

Builder top_of(const Function& function) {
  const auto first =
      std::ranges::find_if(function.body->ops, is_grid_loop, &std::unique_ptr<Op>::get);
  return first == function.body->ops.end() ? Builder(*function.body)
                                           : Builder::before(first->get());
}

Op* open_loop(Builder& b, Value* begin, Value* end, Value* step, Attributes attributes) {
  Op* loop = b.loop(begin, end, step, {}, [](Builder&, Value*, const Values&) { return Values{}; });
  loop->attributes = std::move(attributes);
  return loop;
}

size_t add_carried(Op* loop, Value* initial) {
  loop->operands.push_back(initial);
  loop->add_result(initial->type, initial->name);
  loop->body().last()->operands.push_back(loop->body().add_argument(initial->type, initial->name));
  return loop->results.size() - 1;
}

Value* live_lanes(Builder& b, ForOp loop) {
  return b.min(b.sub(loop.end(), loop.index()), loop.step());
}

bool is_live_lanes(Value* count, ForOp loop, Value* end) {
  if (const Op* cast = count->defined_by(Cast)) return is_live_lanes(cast->operand(0), loop, end);
  const Op* least = count->defined_by(Min);
  const Op* rest = least ? least->operand(0)->defined_by(Sub) : nullptr;
  return rest && rest->operand(1) == loop.index() &&
         are_equal(rest->operand(0), end ? end : loop.end()) &&
         are_equal(least->operand(1), loop.step());
}

int64_t dim_with(const Type& type, int64_t axis) {
  const auto found = std::ranges::find(type.shape, axis, &Dim::axis);
  return axis < 0 || found == type.shape.end() ? -1 : found - type.shape.begin();
}

int64_t counted_dim(const Value* index) {
  const Op* op = index->op;
  if (!op || !op->is(Iota, Cast, Arrange) || !is_int(index->dtype())) return -1;
  if (op->is(Iota)) return 0;
  const int64_t inner = counted_dim(op->operand(0));
  if (inner < 0 || op->is(Cast)) return inner;
  const Ints& dims = op->attributes.ints("dims");
  return contains(dims, inner) ? std::ranges::find(dims, inner) - dims.begin() : -1;
}

bool varies_along(const Value* tile, int64_t dim) {
  const auto sources = [](const Value* x) {
    return x->op && x->type.is_tile() && is_elementwise(x->op->kind) ? x->op->operands : Values{};
  };
  return std::ranges::any_of(walk_back({tile}, sources), [&](const Value* x) {
    if (!x->type.is_tile() || is_constant(x) || !sources(x).empty()) return false;
    const Op* moved = x->defined_by(Arrange);
    if (!moved) return x->type.shape[dim].is_axis();
    const int64_t from = moved->attributes.ints("dims")[dim];
    return from >= 0 && varies_along(moved->operand(0), from);
  });
}

Ints kept_dims(const Op* pick) {
  const Shape& from = pick->operand(0)->type.shape;
  const Values indices(pick->operands.begin() + 1, pick->operands.end());
  Ints kept;
  for (size_t i = 0; i < indices.size(); ++i) {
    const int64_t dim = counted_dim(indices[i]);
    const bool is_same = dim >= 0 && pick->result()->type.shape[dim] == from[i];
    kept.push_back(is_same && !contains(kept, dim) ? dim : -1);
  }
  return kept;
}

Value* filled(Builder& b, const Type& type, double number) {
  return b.constant(convert(Scalar::of_float(number), DType::F64, type.dtype), type);
}

Value* accumulated(Builder& b, Value* sum, Value* term) {
  const Op* op = term->op;
  if (op && op->is(Add) &&
      std::ranges::all_of(op->operands, [](const Value* x) { return is_dot(x->op); }))
    return accumulated(b, accumulated(b, sum, op->operand(0)), op->operand(1));
  if (!is_dot(op) || constant_number(op->operand(2)) != 0.0) return b.add(sum, term);
  return b.value(Dot, {op->operand(0), op->operand(1), sum}, term->type, op->attributes);
}

Value* transposed(Builder& b, Value* tile) {
  Shape shape = tile->type.shape;
  Ints dims = ascending(std::ssize(shape));
  std::iter_swap(shape.rbegin(), shape.rbegin() + 1);
  std::iter_swap(dims.rbegin(), dims.rbegin() + 1);
  return b.arrange(tile, dims, shape);
}

}  // namespace tile::gradient
