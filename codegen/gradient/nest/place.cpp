#include "codegen/gradient/nest/place.h"

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/integers.h"
#include "codegen/ir/formula.h"

namespace tile::gradient {
namespace {

using enum OpKind;

// Uniform bounds on integer scalars, which pin any block size that they follow. Null where there is
// none.
class Limits {
 public:
  explicit Limits(Kernel& kernel) : kernel_(kernel), b_(kernel.top()) {}

  Value* most(const Affine& sum) { return of_sum(sum, true); }

 private:
  Value* of_sum(const Affine& sum, bool is_upper) {
    Value* total = b_.integer(sum.constant, DType::I64);
    for (const auto& [term, factor] : sum.terms) {
      Value* part = of_term(term, is_upper == (factor > 0));
      if (!part) return nullptr;
      total = b_.add(total, b_.mul(b_.cast(part, DType::I64), factor));
    }
    return total;
  }

  Value* of(Value* value, bool is_upper) { return of_sum(Affine::of(value), is_upper); }

  Value* of_term(Value* term, bool is_upper) {
    const auto is_block_size = [](const Value* x) { return x->defined_by(BlockSize) != nullptr; };
    if (is_uniform(term) && std::ranges::none_of(inputs_of(term), is_block_size)) return term;
    if (is_loop_index(term)) {
      const ForOp loop{definer_of(term)};
      return is_upper ? of_sum(Affine::of(loop.end()) - 1, true) : of(loop.begin(), false);
    }
    const Op* op = term->op;
    if (op && op->is(BlockSize))
      return b_.integer(kernel_.pin(op->attributes.integer("axis")), DType::I64);
    if (!op || !is_elementwise(op->kind) || !is_int(op->operands.back()->dtype())) return nullptr;
    if (op->is(Cast)) return of(op->operand(0), is_upper);
    if (op->is(Min, Max, Select)) return of_choice(op, is_upper);
    if (op->is(Add, Sub)) {
      const Affine second = Affine::of(op->operand(1)) * (op->is(Add) ? 1 : -1);
      return of_sum(Affine::of(op->operand(0)) + second, is_upper);
    }
    if (!op->is(Mul, Div, FloorDiv, Mod) || !is_uniform(op->operand(1))) return nullptr;
    Value* other = of(op->operand(1), true);
    if (!other) return nullptr;
    const OpKind widest = is_upper ? Max : Min;
    if (op->is(Mod)) return b_.apply(widest, other, 0);
    const auto at_end = [&](bool is_last) {
      Value* end = of(op->operand(0), is_last);
      return end ? b_.apply(op->kind, {end, other}) : nullptr;
    };
    Value* usual = at_end(is_upper);
    if (provably_at_most(0, Affine::of(other))) return usual;
    Value* opposite = at_end(!is_upper);
    return usual && opposite ? b_.apply(widest, {usual, opposite}) : nullptr;
  }

  Value* of_choice(const Op* op, bool is_upper) {
    Value* first = of(op->operands.end()[-2], is_upper);
    Value* second = of(op->operands.back(), is_upper);
    const OpKind widest = is_upper ? Max : Min;
    if (first && second) return b_.apply(op->is(Select) ? widest : op->kind, {first, second});
    return op->is(Select, widest) ? nullptr : first ? first : second;
  }

  Kernel& kernel_;
  Builder b_;
};

Value* most_extent(Kernel& kernel, ForOp loop) {
  if (constant_int(loop.end()) >= INT32_MAX) return nullptr;  // It is a `while`.
  Value* most = Limits(kernel).most(Affine::of(loop.end()) - Affine::of(loop.begin()));
  if (!most || provably_at_most(0, Affine::of(most))) return most;
  return kernel.top().apply(Max, most, 0);
}

}  // namespace

bool lies_along(const Value* value, Op* loop) {
  const int64_t axis = axis_of(loop);
  const auto has_axis = [&](const Value* x) { return dim_with(x->type, axis) >= 0; };
  // The lanes past the end of such a loop are not dead.
  return axis >= 0 && std::ranges::count(value->type.shape, axis, &Dim::axis) == 1 &&
         std::ranges::none_of(loop->result_values(), has_axis);
}

Value* upper_limit(Kernel& kernel, Value* scalar) {
  return Limits(kernel).most(Affine::of(scalar));
}

Value* most_trips(Kernel& kernel, ForOp loop) {
  Value* extent = most_extent(kernel, loop);
  if (!extent) return nullptr;
  Builder b = kernel.top();
  const int64_t step =
      axis_of(loop.op) >= 0 ? kernel.pin(axis_of(loop.op)) : constant_int(loop.step()).value_or(1);
  return ((Expr{&b, extent} + (step - 1)) / step).value;
}

std::optional<Place> Place::make(Kernel& kernel, const Value* value, const Ops& loops,
                                 Binding::Role role, Value* slots) {
  Place place;
  place.type_ = value->type;
  place.by_lane_.resize(value->type.rank());
  Values sizes;
  for (Op* loop : loops) {
    if (lies_along(value, loop)) {
      place.by_lane_[dim_with(value->type, axis_of(loop))] = loop;
    } else {
      place.by_trip_.push_back(loop);
      sizes.push_back(most_trips(kernel, {loop}));
    }
  }
  if (slots) sizes.push_back(slots);
  for (int dim = 0; dim < value->type.rank(); ++dim) {
    const Dim axis = value->type.shape[dim];
    place.lanes_.push_back(kernel.lanes(axis));
    place.dims_.push_back(axis.is_axis() ? std::ssize(sizes) : -1);
    if (!axis.is_axis()) continue;
    Op* loop = place.by_lane_[dim];
    sizes.push_back(loop ? most_extent(kernel, {loop})
                         : kernel.top().integer(kernel.pin(axis.axis)));
  }
  if (contains(sizes, nullptr)) return std::nullopt;
  const std::string name = cat(value->name.empty() ? "value" : value->name, "_kept");
  place.tensor_ =
      kernel.add_buffer(value->dtype(), sizes, {role, nullptr, kernel.unused_number(role)}, name);
  return place;
}

Values Place::address(Builder& b, Value* slot) const {
  const auto offset = [&](ForOp loop) { return b.sub(loop.index(), loop.begin()); };
  Values operands = mapped(
      by_trip_, [&](Op* loop) { return b.apply(FloorDiv, {offset({loop}), ForOp{loop}.step()}); });
  if (slot) operands.push_back(slot);
  Values counts;
  for (size_t dim = 0; dim < dims_.size(); ++dim) {
    Op* loop = by_lane_[dim];
    if (dims_[dim] >= 0) operands.push_back(loop ? offset({loop}) : b.integer(0));
    counts.push_back(loop ? live_lanes(b, {loop}) : b.integer(lanes_[dim]));
  }
  operands.insert(operands.end(), counts.begin(), counts.end());
  return operands;
}

Op* Place::store(Builder& b, Value* value, Value* slot) const {
  Values operands = address(b, slot);
  operands.insert(operands.begin(), {tensor_, value});
  return b.create(Store, operands, {}, {{"dims", dims_}});
}

Value* Place::load(Builder& b, Value* slot) const {
  Values operands = address(b, slot);
  operands.insert(operands.begin(), tensor_);
  return b.value(Load, operands, type_, {{"dims", dims_}});
}

}  // namespace tile::gradient
