#include "codegen/gradient/reverse/sweep.h"

#include <ranges>

#include "codegen/gradient/nest/tidy.h"
#include "codegen/gradient/reverse/activity.h"
#include "codegen/gradient/reverse/picks.h"
#include "codegen/gradient/reverse/retile.h"

namespace tile::gradient {
namespace {

using enum OpKind;

// Stands for a value that was not saved. It is an error only if something uses it.
Value* missing(Builder& b, const Type& type) {
  return b.value(Asm, {}, type, {{"text", ""}, {"constraints", ""}, {"pure", 1}});
}

bool is_missing(const Op* op) { return op->is(Asm) && op->attributes.text("constraints").empty(); }

}  // namespace

bool is_unrepeatable(const Op* op, const Effects& kernel) {
  if (op->is(Asm)) return !op->attributes.flag("pure");
  return op->is(Load, Gather, Atomic) && kernel.may_write(TensorOp(op->operand(0)));
}

const Op* store_behind(const Op* load) {
  if (!load->is(Load)) return nullptr;
  for (auto place = load->position; place != load->parent->ops.begin();) {
    Op* op = (--place)->get();
    if (!Effects(op).may_write(TensorOp(load->operand(0)))) continue;
    const bool is_same = op->is(Store) && op->operand(0) == load->operand(0) &&
                         address_of(op) == address_of(load) &&
                         op->attributes.ints("dims") == load->attributes.ints("dims") &&
                         op->operand(1)->type == load->result()->type;
    return is_same ? op : nullptr;
  }
  return nullptr;
}

void Adjoints::add(Builder& b, Value* value, const Adjoint& adjoint) {
  const Adjoint own = summed_to(b, adjoint, value->type);
  const auto [entry, is_new] = by_value_.try_emplace(value, own);
  if (is_new) {
    order_.push_back(value);
  } else {
    entry->second = sum_of(b, entry->second, own, wide(value->dtype()));
  }
}

std::optional<Adjoint> Adjoints::take(const Value* value) {
  auto node = by_value_.extract(value);
  return node ? std::optional(std::move(node.mapped())) : std::nullopt;
}

Values Adjoints::values() const {
  ValueSet seen;
  Values left;
  for (Value* value : order_) {
    if (by_value_.contains(value) && seen.insert(value).second) left.push_back(value);
  }
  return left;
}

Sweep::Sweep(Kernel& kernel, const Surroundings& around)
    : kernel_(kernel),
      around_(around),
      effects_(*kernel.function.body),
      uses_(*kernel.function.body),
      varying_(around.varying) {
  active_ = active_values(kernel, varying_);
  find_stored_results();
}

void Sweep::run() {
  Op* forward = kernel_.function.body->last();
  Builder b = Builder::after(forward);
  Adjoints adjoints;
  go_back(b, forward, adjoints);
  // The host's scalars and tensors stand before it, and stay.
  forward->erase();
}

Values Sweep::replay(Builder& b, const Block& block) {
  Op* online = nullptr;  // Its results are normalised once those that were saved are loaded.
  for (Op* op : block.snapshot()) {
    const auto is_its_result = [&](const Value* x) { return x->op == online; };
    const bool is_saved = kernel_.accesses(op, Binding::Saved);
    if (online && !is_saved &&
        (op->is(Yield, For) || std::ranges::any_of(all_operands(op), is_its_result)))
      normalise(b, {std::exchange(online, nullptr)});
    if (op->is(Yield)) return primal_(op->operands);
    b.location = op->location;
    replay(b, op);
    if (op->is(For) && op->attributes.flag("frozen")) online = op;
  }
  return {};
}

void Sweep::replay(Builder& b, Op* op) {
  if (kernel_.accesses(op, Binding::Saved)) {
    Value* saved = op->operand(1);
    if (saved->defined_by(Cast)) saved = saved->op->operand(0);  // It was rounded to be kept.
    return primal_.set(
        saved, b.cast(read_like(b, op, op->operand(0), primal_(address_of(op))), saved->dtype()));
  }
  if (const Op* store = is_unrepeatable(op, effects_) ? store_behind(op) : nullptr) {
    const Op* again = read_like(b, op, op->operand(0), primal_(address_of(op)))->op;
    return primal_.set(op->result(),
                       zeroed(b, primal_(store->operand(1)), conditions_of_access(again)));
  }
  if (is_unrepeatable(op, effects_)) {
    for (const Value* result : op->result_values()) primal_.set(result, missing(b, result->type));
    return;
  }
  if (op->blocks.empty() && has_effect(op)) return;
  if (op->results.size() == 1 && peaks_.contains(op->result()))
    return primal_.set(op->result(), peaks_.at(op->result()));
  if (!op->is(For, If)) {
    const auto correction = corrections_.find(op);
    Value* more = correction == corrections_.end()
                      ? nullptr
                      : b.add(primal_(op->operand(0)), correction->second(b));
    Op* copy = clone(b, op, primal_);
    if (more) copy->operands[0] = more;
    return;
  }
  Op* copy = b.create(op->kind, primal_(op->operands), {}, op->attributes);
  copy->attributes.erase("frozen");
  copy->attributes.erase("dealt");
  for (const auto& block : op->blocks) {
    Builder inner(copy->add_block(), op->location);
    for (const auto& argument : block->arguments)
      primal_.set(argument.get(), inner.block().add_argument(argument->type, argument->name));
    inner.create(Yield, replay(inner, *block));
  }
  for (const Value* result : op->result_values())
    primal_.set(result, copy->add_result(result->type, result->name));
}

void Sweep::give(Builder& b, Adjoints& adjoints, Value* value, const Adjoint& adjoint) const {
  if (is_active(value) && adjoint.value) adjoints.add(b, value, adjoint);
}

void Sweep::go_back(Builder& b, const Block& block, Adjoints& adjoints) {
  for (Op* op : block.snapshot() | std::views::reverse) go_back(b, op, adjoints);
}

void Sweep::go_back(Builder& b, Op* op, Adjoints& adjoints) {
  if (!op->is(Yield)) b.location = op->location;
  if (op->is(For)) return through_loop(b, {op}, adjoints);
  if (op->is(If)) return through_branch(b, op, adjoints);
  if (op->is(AssociativeScan, Fold)) return through_scan(b, op, adjoints);
  for (const Value* result : op->result_values()) {
    const std::optional<Adjoint> d = adjoints.take(result);
    if (!d) continue;
    switch (op->kind) {
      case Load:
      case Gather: through_read(b, op, *d); break;
      case Arrange: give(b, adjoints, op->operand(0), summed_over_spread(b, op, *d)); break;
      case Reduce: through_reduce(b, op, *d, adjoints); break;
      case Dot: through_dot(b, op, *d, adjoints); break;
      case Sort: through_sort(b, op, *d, adjoints); break;
      case Mask:
        give(b, adjoints, op->operand(0),
             d->where({{primal_(op->operand(1)), {op->attributes.integer("dim")}}}));
        break;
      case Pick: {
        const Values indices = primal_(Values(op->operands.begin() + 1, op->operands.end()));
        give(b, adjoints, op->operand(0),
             put_back(b, kernel_, op->operand(0)->type, indices, kept_dims(op), *d));
        break;
      }
      case Asm:
        throw UserError("UnsupportedOperation", "Inline assembly has no derivative.", op->location);
      case Atomic:
        throw UserError("UnsupportedOperation", "What an atomic returns has no derivative.",
                        op->location);
      default: through_pointwise(b, op, *d, adjoints);
    }
  }
  if (has_trait(op->kind, kWrites)) through_write(b, op, adjoints);
}

Kernel reversed(const Kernel& prepared, const Surroundings& around) {
  Kernel kernel = clone(prepared);
  collapse_expanded(kernel);
  retile(kernel, [&](Op* loop) { return is_ordered(kernel, around, loop); });
  tidy(kernel.function);
  Sweep(kernel, around).run();
  tidy_and_hoist(kernel.function);
  for (const Op* op : find_all(*kernel.function.body, is_missing)) {
    throw UserError(
        "UnsupportedOperation",
        "The backward pass needs this value, which the kernel overwrites or cannot compute "
        "again, in a loop whose length only the device knows. Read from a tensor that the "
        "kernel does not write, or limit the loop with `min(end, size)`.",
        op->location);
  }
  return kernel;
}

}  // namespace tile::gradient
