#include "codegen/gradient/reverse/adjoint.h"

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/integers.h"
#include "codegen/gradient/nest/kernel.h"
#include "codegen/ir/formula.h"

namespace tile::gradient {
namespace {

using enum OpKind;

void add_terms(Conditions& found, Value* test, const Ints& dims, bool is_choice) {
  const Op* op = test->op;
  if (constant_int(test) == 1) return;
  if (op && op->is(And)) {
    for (Value* term : op->operands)
      add_terms(found, term, term->type.is_scalar() ? Ints{} : dims, is_choice);
    return;
  }
  if (op && op->is(Arrange)) {
    Ints inner(op->operand(0)->type.rank(), -1);
    for (size_t i = 0; i < dims.size(); ++i) {
      if (const int64_t from = op->attributes.ints("dims")[i]; from >= 0) inner[from] = dims[i];
    }
    return add_terms(found, op->operand(0), inner, is_choice);
  }
  const int64_t dim =
      op && op->is(Lt) && op->operand(1)->type.is_scalar() ? counted_dim(op->operand(0)) : -1;
  if (dim >= 0 && dims[dim] >= 0) return found.push_back({op->operand(1), {dims[dim]}});
  // `tile.index < n` is a count too.
  const Op* sum = op && op->is(Lt) && op->operand(1)->type.is_scalar()
                      ? op->operand(0)->defined_by(Add)
                      : nullptr;
  const int64_t along =
      sum && !is_choice && sum->operand(1)->type.is_scalar() ? counted_dim(sum->operand(0)) : -1;
  if (along >= 0 && dims[along] >= 0) {
    Builder b = Builder::after(test);
    Value* limit = b.max(op->operand(1), sum->operand(1));
    return found.push_back({b.sub(limit, sum->operand(1)), {dims[along]}});
  }
  Ints own = dims;
  for (size_t i = 0; i < own.size(); ++i) {
    if (!test->type.shape[i].is_axis()) own[i] = -1;
  }
  found.push_back({test, own, is_choice});
}

Conditions without(const Conditions& all, const Conditions& some) {
  return filtered(all, [&](const Condition& each) { return !contains(some, each); });
}

// What holds wherever all of either do.
Conditions either(Builder& b, Conditions first, Conditions second, const Shape& shape) {
  std::erase_if(first, std::mem_fn(&Condition::is_choice));
  std::erase_if(second, std::mem_fn(&Condition::is_choice));
  if (first.empty() || second.empty()) return {};
  if (first.size() == 1 && second.size() == 1 && first[0].is_count() && second[0].is_count() &&
      first[0].dims == second[0].dims) {
    return {{max(Expr{&b, first[0].value}, Expr{&b, second[0].value}).value, first[0].dims}};
  }
  return conditions_of(b.apply(Or, {test_of(b, first, shape), test_of(b, second, shape)}));
}

}  // namespace

bool Condition::is_only_along(int64_t dim) const {
  return follows(dim) &&
         std::ranges::all_of(dims, [&](int64_t each) { return each < 0 || each == dim; });
}

bool Condition::operator==(const Condition& other) const {
  if (dims != other.dims || is_count() != other.is_count()) return false;
  return are_alike(value, other.value) || (is_count() && are_equal(value, other.value));
}

Conditions conditions_of(Value* test, bool is_choice) {
  Conditions found;
  add_terms(found, test, ascending(test->type.rank()), is_choice);
  return found;
}

Conditions conditions_of_access(const Op* access) {
  const Values address = address_of(access);
  if (!is_box_access(access)) return conditions_of(address[0]);
  const size_t first = TensorOp(access->operand(0)).rank();
  const Shape& shape = value_of_access(access)->type.shape;
  Conditions found =
      address.size() > first + shape.size() ? conditions_of(address.back()) : Conditions{};
  for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
    Value* count = address[first + dim];
    if (shape[dim].is_axis()) {
      found.push_back({count, {dim}});
    } else if (constant_int(count) != 1) {
      Builder b = Builder::after(count);
      found.push_back({b.less(b.integer(0, count->dtype()), count), {}});
    }
  }
  return found;
}

Conditions moved(const Conditions& conditions, const Ints& dims) {
  Conditions kept;
  for (Condition each : conditions) {
    const auto stays = [&](int64_t dim) { return dim < 0 || contains(dims, dim); };
    if (!std::ranges::all_of(each.dims, stays)) continue;
    for (int64_t& dim : each.dims)
      dim = dim < 0 ? dim : std::ranges::find(dims, dim) - dims.begin();
    kept.push_back(each);
  }
  return kept;
}

Value* test_of(Builder& b, const Conditions& conditions, const Shape& shape) {
  Value* all = b.boolean(true);
  for (const Condition& each : conditions) {
    Value* test = each.value;
    if (each.is_count()) {
      test = b.less(lane_indices(b, shape, each.dims[0], test->dtype()), test);
    } else if (test->type.is_tile()) {
      Ints dims(shape.size(), -1);
      for (size_t i = 0; i < each.dims.size(); ++i) {
        if (each.dims[i] >= 0) dims[each.dims[i]] = static_cast<int64_t>(i);
      }
      test = b.arrange(test, dims, shape);
    }
    all = constant_int(all) == 1 ? test : b.both(all, test);
  }
  return all;
}

Value* zeroed(Builder& b, Value* tile, const Conditions& conditions) {
  const Conditions tests = filtered(conditions, std::not_fn(&Condition::is_count));
  if (!tests.empty())
    tile = b.select(test_of(b, tests, tile->type.shape), tile, b.real(0, tile->dtype()));
  for (const Condition& each : conditions) {
    if (each.is_count())
      tile = b.value(Mask, {tile, each.value}, tile->type,
                     {{"dim", each.dims[0]}, {"fill", to_attribute({}, tile->dtype())}});
  }
  return tile;
}

Adjoint Adjoint::where(const Conditions& more) const {
  Adjoint narrowed = *this;
  for (const Condition& each : more) {
    if (!contains(narrowed.live, each)) narrowed.live.push_back(each);
  }
  return narrowed;
}

Adjoint Adjoint::times(Builder& b, Value* scalar) const {
  const Expr more = Expr{&b, scalar}.to(wide(scalar->dtype()));
  return {value, (factor ? Expr{&b, factor} * more : more).value, live};
}

Value* Adjoint::plain(Builder& b, DType dtype, const ConditionTest& applies) const {
  Value* tile = b.cast(value, dtype);
  if (factor && constant_number(factor) != 1.0) tile = b.mul(tile, b.cast(factor, dtype));
  return zeroed(b, tile, filtered(live, std::cref(applies)));
}

Value* Adjoint::plain(Builder& b, DType dtype) const {
  return plain(b, dtype, [](const Condition&) { return true; });
}

Adjoint sum_of(Builder& b, const Adjoint& first, const Adjoint& second, DType dtype) {
  const bool shares_factor = first.factor == second.factor;
  const auto term = [&](Adjoint own, const Adjoint& other) {
    if (shares_factor) own.factor = nullptr;
    return own.plain(b, dtype, [&](const Condition& each) { return !contains(other.live, each); });
  };
  Value* left = term(first, second);
  Value* total = b.add(left, term(second, first));
  const Conditions extra = without(first.live, second.live);
  return Adjoint{total, shares_factor ? first.factor : nullptr, without(first.live, extra)}.where(
      either(b, extra, without(second.live, first.live), total->type.shape));
}

Adjoint summed_along(Builder& b, const Adjoint& adjoint, int64_t dim, DType dtype) {
  Shape shape = adjoint.value->type.shape;
  const Ints others =
      filtered(ascending(std::ssize(shape)), [&](int64_t each) { return each != dim; });
  if (!shape[dim].is_axis()) {
    shape.erase(shape.begin() + dim);
    return arranged(b, adjoint, others, shape);
  }
  const Conditions along =
      filtered(adjoint.live, [&](const Condition& each) { return each.follows(dim); });
  Value* total = b.reduce(zeroed(b, b.cast(adjoint.value, dtype), along), dim, Add);
  Adjoint sum{total, adjoint.factor, moved(adjoint.live, others)};
  const auto is_mixed = [&](const Condition& each) {
    return !each.is_choice && !each.is_only_along(dim);
  };
  if (std::ranges::none_of(along, is_mixed)) return sum;
  const Conditions padding = filtered(along, std::not_fn(&Condition::is_choice));
  return sum.where(conditions_of(b.reduce(test_of(b, padding, shape), dim, Or)));
}

Adjoint summed_to(Builder& b, Adjoint adjoint, const Type& type) {
  for (int dim = adjoint.value->type.rank(); dim-- > type.rank();)
    adjoint = summed_along(b, adjoint, dim, wide(type.dtype));
  return adjoint;
}

Adjoint arranged(Builder& b, const Adjoint& adjoint, const Ints& dims, const Shape& shape) {
  return {b.arrange(adjoint.value, dims, shape), adjoint.factor, moved(adjoint.live, dims)};
}

Adjoint summed_over_spread(Builder& b, const Op* arrange, Adjoint d) {
  const Value* from = arrange->operand(0);
  Ints dims = arrange->attributes.ints("dims");
  for (int64_t dim = std::ssize(dims); dim-- > 0;) {
    if (dims[dim] >= 0) continue;
    d = summed_along(b, d, dim, wide(from->dtype()));
    dims.erase(dims.begin() + dim);
  }
  const Ints back = mapped(ascending(from->type.rank()), [&](int64_t dim) -> int64_t {
    return contains(dims, dim) ? std::ranges::find(dims, dim) - dims.begin() : -1;
  });
  return arranged(b, d, back, from->type.shape);
}

}  // namespace tile::gradient
