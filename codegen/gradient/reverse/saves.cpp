// What the forward pass keeps. It must keep what it loaded from memory that it also writes, and
// what an atomic or an instruction with effects gave it. It offers the result of each loop and each
// long reduction, where that is no larger than something that the kernel stores anyway: a statistic
// of a row, or a product before its epilogue.
#include "codegen/analysis/effects.h"
#include "codegen/gradient/nest/place.h"
#include "codegen/gradient/nest/tidy.h"
#include "codegen/gradient/reverse/reverse.h"
#include "codegen/gradient/reverse/shifts.h"
#include "codegen/gradient/reverse/sweep.h"
#include "codegen/ir/rewrite.h"

namespace tile::gradient {
namespace {

using enum OpKind;

// A shorter reduction costs less than a load.
constexpr int64_t kLongRow = 256;

class Offers {
 public:
  explicit Offers(const Kernel& kernel)
      : kernel_(kernel), effects_(*kernel.function.body), uses_(*kernel.function.body) {}

  bool has(const Value* value) const {
    Op* op = value->op;
    if (is_unrepeatable(op, effects_)) return !store_behind(op);
    const bool is_long =
        op->is(Reduce) &&
        kernel_.lanes(op->operand(0)->type.shape[op->attributes.integer("dim")]) >= kLongRow;
    // An extreme might equal no lane that is computed again, since those may be rounded otherwise.
    const Op* user = uses_.only(value);
    if (is_long && combine_of(op) != Add && !(user && user->attributes.flag("frozen")))
      return false;
    if (!is_float(value->dtype()) || !(op->is(For) || is_long)) return false;
    const Ops loops = loops_around(op);
    const auto lies_well = [&](Op* loop) { return axis_of(loop) < 0 || lies_along(value, loop); };
    const auto is_as_large = [&](const Op* store) {
      const Shape& shape = store->operand(1)->type.shape;
      return (loops.empty() || store->is_within(loops.back())) &&
             std::ranges::all_of(value->type.shape,
                                 [&](Dim dim) { return !dim.is_axis() || contains(shape, dim); });
    };
    return std::ranges::all_of(loops, lies_well) && std::ranges::none_of(loops, is_frozen) &&
           std::ranges::any_of(effects_.accesses(kWrites), is_as_large) &&
           (is_frozen(op) || !follows_normalised(value));
  }

 private:
  static bool is_frozen(const Op* op) { return op->is(For) && op->attributes.flag("frozen"); }

  // The backward pass shifts such a loop's maximum, so what follows from it must be computed again.
  static bool follows_normalised(const Value* value) {
    return std::ranges::any_of(inputs_of(value),
                               [](const Value* x) { return x->op && may_be_normalised(x->op); });
  }

  const Kernel& kernel_;
  Effects effects_;
  Uses uses_;
};

// A product of bf16 that goes into an activation is kept as PyTorch would keep it: in bf16, and
// after any bias, so that its sign stays and nothing cancels. Null for any other value.
Value* activated(Value* value, const Uses& uses) {
  const Op* loop = value->defined_by(For);
  const auto is_of_bf16 = [](const Op* op) {
    return is_dot(op) && op->operand(0)->dtype() == DType::BF16;
  };
  if (!loop || loop->attributes.flag("frozen") || value->dtype() != DType::F32 ||
      !has_op(loop->body(), is_of_bf16))
    return nullptr;
  const auto is_linear = [](const Op* op) {
    return op->is(Add, Sub) || (op->is(Mul) && is_uniform(op->operand(1)));
  };
  while (uses.only(value) && is_linear(uses.only(value)) &&
         uses.only(value)->parent == loop->parent)
    value = uses.only(value)->result();
  const std::function<bool(const Op*)> ends_in_bf16 = [&](const Op* op) {
    if (op->is(Cast) && op->result()->dtype() == DType::BF16) return true;
    return op->is(Composite, Tanh, Mul, Add) &&
           std::ranges::all_of(uses.of(op->result()), ends_in_bf16);
  };
  const auto activates = [&](const Op* op) { return !op->is(Add, Cast) && ends_in_bf16(op); };
  return !uses.of(value).empty() && std::ranges::all_of(uses.of(value), activates) ? value
                                                                                   : nullptr;
}

}  // namespace

void prepare(Kernel& kernel, bool may_save) {
  tidy(kernel.function);
  freeze_peaks(kernel.function);
  if (!may_save) return;
  const Offers offers(kernel);
  Values saved;
  walk(*kernel.function.body, [&](const Op* op) {
    for (Value* result : op->result_values()) {
      if (offers.has(result)) saved.push_back(result);
    }
  });
  const Uses uses(*kernel.function.body);
  for (Value* value : saved) {
    if (uses.of(value).empty() && !value->defined_by(For)) continue;
    if (Value* later = activated(value, uses))
      value = Builder::after(later).cast(later, DType::BF16);
    if (const auto place = Place::make(kernel, value, loops_around(value->op), Binding::Saved)) {
      Builder b = Builder::after(value);
      place->store(b, value);
    }
  }
}

void remove_saves(Kernel& kernel, const Ints& kept) {
  const auto is_idle = [&](const Op* op) {
    return kernel.accesses(op, Binding::Saved) &&
           !contains(kept, kernel.binding_of(op->operand(0)).number);
  };
  for (Op* store : find_all(*kernel.function.body, is_idle)) store->erase();
  remove_dead_code(*kernel.function.body);
}

}  // namespace tile::gradient
