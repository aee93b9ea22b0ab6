// A trip that loads what the trip before has stored waits for both to reach memory. The loop
// carries that tile instead:
//
//   for t in 1, n:                        becomes    h = load out[0]
//     out[t] = f(load out[t - 1])                    for t in 1, n: h = f(h); out[t] = h
#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/analysis/integers.h"
#include "codegen/analysis/overlap.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"
#include "codegen/passes/recompute.h"

namespace tile {
namespace {

// Whether in each trip the load's box is that of the store in the trip before.
bool follows(ForOp loop, BoxAccess load, BoxAccess store) {
  const auto step = constant_int(loop.step());
  if (!step || load.op->operand(0) != store.op->operand(0) || load.dims() != store.dims() ||
      load.value()->type != store.value()->type || load.mask() || store.mask() || load.head() ||
      store.head() || store.op->attributes.flag("adds")) {
    return false;
  }
  const auto stays = [&](const auto& term) {
    return term.first == loop.index() || is_invariant_in(term.first, loop.op);
  };
  for (int dim = 0; dim < load.tensor().rank(); ++dim) {
    const Affine stored = Affine::of(store.origin(dim));
    const Affine earlier = stored - stored.coefficient(loop.index()) * *step;
    if (constant_int(load.tensor().stride(dim)) == 0 || !std::ranges::all_of(stored.terms, stays) ||
        !are_equal(Affine::of(load.origin(dim)), earlier)) {
      return false;
    }
  }
  return std::ranges::all_of(ascending(load.rank()), [&](int64_t dim) {
    return load.dims()[dim] >= 0 && are_equal(load.count(dim), store.count(dim)) &&
           is_invariant_in(load.count(dim), loop.op);
  });
}

// The value as it is in the first trip, which arithmetic alone makes.
void forward(ForOp loop, BoxAccess load, BoxAccess store) {
  const Type type = load.value()->type;
  Builder before = Builder::before(loop.op);
  const Op* first = before.branch(
      before.less(loop.begin(), loop.end()),
      [&](Builder& inside) {
        ValueMap map;
        map.set(loop.index(), loop.begin());
        return Values{recompute(inside, load.value(), map, loop.op)};
      },
      [&](Builder& inside) { return Values{inside.constant({}, type)}; });
  // Dead lanes are not stored, and load as 0.
  Builder after = Builder::after(store.op);
  Value* next = store.value();
  for (int64_t dim = 0; dim < load.rank(); ++dim) {
    next = after.value(OpKind::Mask, {next, store.count(dim)}, type,
                       {{"dim", dim}, {"fill", to_attribute({}, type.dtype)}});
  }
  loop.op->operands.push_back(first->result());
  loop.op->add_result(type);
  loop.op->body().last()->operands.push_back(next);
  replace_op(load.op, {loop.op->body().add_argument(type)});
}

void forward_in(ForOp loop) {
  const Effects effects(loop.op->body());
  std::vector<Op*> loads;  // Those that no check may be keeping inside their tensor.
  bool is_checked = false;
  for (Op* op : loop.op->body().snapshot()) {
    is_checked |= has_effect(op, kPinned) && !op->is(OpKind::Yield);
    if (op->is(OpKind::Load) && !is_checked) loads.push_back(op);
    if (!op->is(OpKind::Store)) continue;
    const TensorOp tensor = BoxAccess{op}.tensor();
    if (effects.orders(tensor) || effects.accesses_to(tensor, kWrites).size() > 1) continue;
    std::erase_if(loads, [&](Op* load) {
      if (!follows(loop, {load}, {op})) return false;
      forward(loop, {load}, {op});
      return true;
    });
  }
}

}  // namespace

void forward_stores(Function& function) {
  for (Op* loop : find_all(*function.body, is_innermost_loop)) {
    if (!ForOp{loop}.is_while() && !has_dots(loop->body())) forward_in({loop});
  }
}

}  // namespace tile
