// The adjoints of reads and writes.
#include "codegen/analysis/integers.h"
#include "codegen/analysis/overlap.h"
#include "codegen/gradient/nest/indexed.h"
#include "codegen/gradient/nest/ownership.h"
#include "codegen/gradient/reverse/activity.h"
#include "codegen/gradient/reverse/sweep.h"
#include "codegen/ir/program.h"

namespace tile::gradient {
namespace {

using enum OpKind;

// No tensor of the forward pass has such a number.
constexpr int64_t kFirstGradientAlias = int64_t{1} << 32;

bool overwrites(const Op* op) { return op->is(Store, Scatter); }

Ops accesses_of(const Kernel& kernel, const Block& block, const Value* buffer) {
  return find_all(block, [&](const Op* op) { return tracked_buffer(kernel, op) == buffer; });
}

// Whether every trip of the loop stores to the same places. They then store the same values.
bool ignores(Op* store, Op* loop) {
  return !follow(address_of(store), loop) && !follow(deciding_values(store), loop);
}

// Whether it stands under a test such as `tile.begin == 0`.
bool is_for_one_trip(const Op* store, Op* loop) {
  const Op* outer = store->parent->parent;
  if (outer == loop) return false;
  const Op* test = outer->is(If) && store->parent == &outer->body(0)
                       ? outer->operand(0)->defined_by(Eq)
                       : nullptr;
  const auto singles_out = [&](size_t side) {
    return test->operand(side) == ForOp{loop}.index() && is_uniform(test->operand(1 - side));
  };
  return (test && (singles_out(0) || singles_out(1))) || is_for_one_trip(outer, loop);
}

// Whether neighbouring programs may be sent to one place, as by `i // 2` or by windows that
// overlap. Where data or the host's sizes decide that, they are taken to keep apart, since they
// would else race.
bool may_merge_programs(Op* store, Op* loop) {
  if (!follows(store, loop)) return !ignores(store, loop) && !is_for_one_trip(store, loop);
  if (contains(ownership_of({store}, {}).loops, loop)) return false;
  const auto sources = [](const Value* x) {
    if (is_loop_index(x)) return Values{ForOp{definer_of(x)}.begin()};
    const bool merges = !x->op || (x->op->is(FloorDiv, Div, Mod, Rem, Min, Max, Shr, And, Select) &&
                                   !is_uniform(x));
    return merges ? Values{} : x->op->operands;
  };
  const Values indices = indices_of(store);
  const ValueSet reached = walk_back({indices.begin(), indices.end()}, sources);
  const auto is_unknown = [](const Value* x) { return x->op && x->op->is(Load, Gather, Param); };
  const auto splits_evenly = [](const Value* x) {
    return x->op && x->op->attributes.flag("natural");
  };
  return std::ranges::none_of(reached, splits_evenly) &&
         !(reached.contains(ForOp{loop}.index()) && std::ranges::any_of(reached, is_unknown));
}

// Whether what is stored is read through the very indices that say where it goes, so that lanes or
// programs which meet store the same. Those that store different values race, and each gets the
// gradient, as in PyTorch.
bool may_repeat_itself(Op* store) {
  const Ops grid = filtered(loops_around(store), is_grid_loop);
  if (colliding_dims(store).empty() && ownership_of({store}, {}).has_all(grid)) return false;
  const ValueSet inputs = inputs_of(store->operand(1));
  const auto is_source = [&](const Value* x) {
    return x->op && x->op->is(Load, Gather, Min, Max, FloorDiv, Mod, Select) &&
           is_int(x->dtype()) && inputs.contains(x);
  };
  return std::ranges::any_of(indices_of(store), [&](const Value* index) {
    // An offset that a tile's own position is added to is no such index.
    const ValueSet terms = walk_back({index}, [](const Value* x) {
      return x->op && x->op->is(Add, Sub, Mul, Cast, Arrange) ? x->op->operands : Values{};
    });
    const bool has_position = std::ranges::any_of(terms, is_loop_index);
    return std::ranges::any_of(terms, [&](const Value* term) {
      const auto counts = [&](const Value* x) {
        return is_source(x) && !is_uniform(x) &&
               (x->type.is_tile() || (!has_position && x->defined_by(Load)));
      };
      return std::ranges::any_of(inputs_of(term), counts);
    });
  });
}

}  // namespace

Op* add_like(Builder& b, const Op* access, Value* tensor, const Values& address, Value* value) {
  Op* sum = write_like(b, access, tensor, address, value);
  if (sum->is(Store)) {
    sum->attributes.set("adds", 1);
  } else {
    make_atomic(sum, "add");
  }
  return sum;
}

Overwrite overwrite_of(const Kernel& kernel, const Surroundings& around, Op* write) {
  const Value* buffer = tracked_buffer(kernel, write);
  if (!buffer || !overwrites(write)) return Overwrite::Nothing;
  const Ops loops = loops_around(write);
  const bool is_read = std::ranges::any_of(accesses_of(kernel, *kernel.function.body, buffer),
                                           [](const Op* op) { return op->is(Load, Gather); });
  const auto merges = [&](Op* loop) {
    return is_grid_loop(loop) &&
           (may_merge_programs(write, loop) || (is_read && ignores(write, loop)));
  };
  if (std::ranges::any_of(loops, merges) || may_repeat_itself(write)) return Overwrite::Claims;
  const auto meets = [&](Op* other) {
    return other != write &&
           !(is_box_access(write) && is_box_access(other) && are_apart({write}, {other}));
  };
  const bool is_alone =
      !around.varying.contains(buffer) && never_repeats(write) &&
      std::ranges::none_of(accesses_of(kernel, *kernel.function.body, buffer), meets);
  return is_alone ? Overwrite::Nothing : Overwrite::Clears;
}

bool is_ordered(const Kernel& kernel, const Surroundings& around, Op* loop) {
  const auto orders = [&](Op* write) {
    const Value* buffer = has_trait(write->kind, kWrites) ? tracked_buffer(kernel, write) : nullptr;
    if (!buffer) return false;
    const Ops accesses = accesses_of(kernel, loop->body(), buffer);
    if (std::ranges::all_of(accesses, is_sum)) return false;
    if (accesses.size() == 1 && overwrite_of(kernel, around, write) == Overwrite::Nothing)
      return false;

    return !contains(ownership_of(accesses, loops_around(loop)).loops, loop);
  };
  return has_op(loop->body(), orders);
}

void collapse_expanded(Kernel& kernel) {
  const Effects effects(*kernel.function.body);
  for (Op* op : find_all(*kernel.function.body, Tensor)) {
    const TensorOp tensor(op->result());
    Value* host = kernel.binding_of(op->result()).host;
    if (!tracked_buffer(host) || !Strided{host}.is_view() || effects.may_write(tensor)) continue;
    for (int64_t dim = 0; dim < tensor.rank(); ++dim) {
      if (constant_int(tensor.stride(dim)) != 0) continue;
      op->operands[1 + dim] = Builder::before(op).integer(1);
      for (Op* read : filtered(effects.accesses(),
                               [&](const Op* each) { return each->operand(0)->op == op; })) {
        (read->is(Load) ? BoxAccess{read}.origin(dim) : IndexedAccess{read}.index(dim)) =
            Builder::before(read).integer(0);
        if (read->is(Load))
          read->attributes.set("dims", mapped(BoxAccess{read}.dims(), [&](int64_t each) {
                                 return each == dim ? -1 : each;
                               }));
      }
    }
  }
}

Value* Sweep::gradient_of(Value* tensor) {
  Value*& gradient = gradients_[tensor];
  if (gradient) return gradient;
  const TensorOp own(tensor);
  const Ints dims = ascending(own.rank());
  gradient =
      kernel_.add_tensor(own.dtype(), mapped(dims, [&](int64_t dim) { return own.size(dim); }),
                         mapped(dims, [&](int64_t dim) { return own.stride(dim); }),
                         {Binding::Gradient, kernel_.binding_of(tensor).host},
                         cat("d_", tensor->name), kFirstGradientAlias + own.alias());
  return gradient;
}

bool Sweep::has_gradient(const Op* access) const {
  const Value* buffer = tracked_buffer(kernel_, access);
  const auto reads_it = [&](const Op* op) {
    return op->is(Load, Gather) && tracked_buffer(kernel_, op) == buffer;
  };
  return buffer && varying_.contains(buffer) &&
         (around_.with_gradient.contains(buffer) ||
          std::ranges::any_of(effects_.accesses(kReads), reads_it));
}

void Sweep::through_read(Builder& b, Op* op, Adjoint d) {
  const DType dtype = wide(op->result()->dtype());
  Values address = primal_(address_of(op));
  const Op* again = read_like(b, op, op->operand(0), address)->op;
  const Conditions own = conditions_of_access(again);
  Conditions implied = own;
  Shape shape = op->result()->type.shape;
  // A box that stays in place along a dimension is a broadcast.
  for (int64_t dim = 0; op->is(Load) && dim < std::ssize(shape); ++dim) {
    const BoxAccess box{op};
    if (box.dims()[dim] >= 0 || !shape[dim].is_axis()) continue;
    shape[dim] = Dim(1);
    Ints back = ascending(std::ssize(shape) - 1);
    back.insert(back.begin() + dim, -1);
    d = arranged(b, summed_along(b, d.where(std::exchange(implied, {})), dim, dtype), back, shape);
    address[box.tensor().rank() + dim] = b.integer(1);
    if (!box.is_masked_by_lane()) continue;
    address.resize(box.tensor().rank() + shape.size());
    address.push_back(test_of(b, d.live, shape));
  }
  Value* value = d.plain(b, dtype, [&](const Condition& each) { return !contains(own, each); });
  add_like(b, op, gradient_of(op->operand(0)), address, value);
}

void Sweep::through_write(Builder& b, Op* op, Adjoints& adjoints) {
  if (!has_gradient(op)) return;
  if (op->is(Atomic) && !is_sum(op)) {
    throw UserError("UnsupportedOperation",
                    cat("atomic_", op->attributes.text("combine"), " has no derivative."),
                    op->location);
  }
  Value* tensor = gradient_of(op->operand(0));
  const Values address = primal_(address_of(op));
  Value* incoming = read_like(b, op, tensor, address);
  Adjoint d{incoming, nullptr, conditions_of_access(incoming->op)};
  const Overwrite overwrite = overwrite_of(kernel_, around_, op);
  Value* is_first = b.boolean(true);  // Of the programs that all store the same.
  for (Op* loop : loops_around(op)) {
    if (overwrites(op) && is_grid_loop(loop) && ignores(op, loop))
      is_first =
          b.both(is_first, b.apply(Eq, primal_(Values{ForOp{loop}.index(), ForOp{loop}.begin()})));
  }
  const auto clear = [&](Builder& at) {
    return write_like(at, op, tensor, address, filled(at, incoming->type, 0));
  };
  if (overwrite == Overwrite::Claims) {
    d.value = make_atomic(indexed(clear(b)), "xchg");
  } else {
    if (overwrite == Overwrite::Clears) b.when(is_first, clear);
    d = d.where(conditions_of(is_first));
  }
  give(b, adjoints, op->operand(1), d);
}

void Sweep::find_stored_results() {
  for (Op* store : effects_.accesses(kWrites)) {
    const Value* buffer = tracked_buffer(kernel_, store);
    if (!buffer || !overwrites(store) || around_.rewritten.contains(buffer) ||
        effects_.accesses_to(TensorOp(store->operand(0))).size() > 1 || !never_repeats(store) ||
        !colliding_dims(store).empty()) {
      continue;
    }
    const Value* value = store->operand(1);
    const auto is_only_stored = [&] {
      return uses_.only(value) && value->op && !is_float8(value->dtype());
    };
    while (is_only_stored() && value->defined_by(Cast)) value = value->op->operand(0);
    const auto is_loop_of_dots = [](const Value* x) {
      return x->defined_by(For) && has_dots(x->op->body());
    };
    if (is_only_stored() && value->op->parent == store->parent &&
        std::ranges::any_of(inputs_of(value), is_loop_of_dots))
      stores_of_results_[value->op] = store;
  }
}

Value* Sweep::stored_result(Builder& b, const Op* op) {
  const auto found = stores_of_results_.find(op);
  if (found == stores_of_results_.end()) return nullptr;
  const Op* store = found->second;
  return read_like(b, store, store->operand(0), primal_(address_of(store)));
}

}  // namespace tile::gradient
