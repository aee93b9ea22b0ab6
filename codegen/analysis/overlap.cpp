#include "codegen/analysis/overlap.h"

#include <algorithm>

#include "codegen/analysis/integers.h"

namespace tile {
namespace {

// The outermost loop around both; null if there is none.
const Op* common_loop(const Op* a, const Op* b) {
  const Op* found = nullptr;
  for (const Op* outer = a->parent->parent; outer; outer = outer->parent->parent) {
    if (outer->is(OpKind::For) && b->is_within(outer)) found = outer;
  }
  return found;
}

// Where the box ends along a dimension of its tensor.
Affine end_along(BoxAccess box, int64_t tensor_dim) {
  const int64_t dim = box.dim_along(tensor_dim);
  const Affine origin = Affine::of(box.origin(tensor_dim));
  return origin + (dim < box.rank() ? Affine::of(box.count(dim)) : Affine(1));
}

// An origin or a count before any cast to the index dtype, which holds what lies in a tensor.
Affine uncast(Value* value) {
  const Affine narrow = Affine::of(value);
  Affine sum = narrow.constant;
  for (const auto& [term, factor] : narrow.terms) {
    const Op* cast = term->defined_by(OpKind::Cast);
    const bool narrows = cast && cast->operand(0)->dtype() == DType::I64 && std::abs(factor) == 1;
    sum = sum + Affine::of(narrows ? cast->operand(0) : term) * factor;
  }
  return sum;
}

}  // namespace

bool is_made_in(const Value* value, const Op* loop) {
  return value->block()->parent && value->block()->parent->is_within(loop);
}

bool moves_with(ForOp loop, BoxAccess box) {
  const auto stays = [&](const auto& term) { return !is_made_in(term.first, loop.op); };
  for (int dim = 0; dim < box.rank(); ++dim) {
    const int64_t along = box.dims()[dim];
    if (along < 0 || constant_int(box.tensor().stride(along)) == 0) continue;
    const Affine shift = uncast(box.origin(along)) - Affine::of(loop.index());
    if (std::ranges::all_of(shift.terms, stays) &&
        provably_at_most(uncast(box.count(dim)), Affine::of(loop.step()))) {
      return true;
    }
  }
  return false;
}

bool never_repeats_a_place(Op* store) {
  for (Op* outer = store->parent->parent; outer; outer = outer->parent->parent) {
    if (outer->is(OpKind::For) && !moves_with({outer}, {store})) return false;
  }
  return true;
}

bool are_apart(BoxAccess a, BoxAccess b) {
  if (a.op->operand(0) != b.op->operand(0)) return false;
  const Op* loop = common_loop(a.op, b.op);
  // A value of that loop may be another for each of the two.
  const auto is_settled = [&](const Affine& value) {
    return !loop || std::ranges::none_of(value.terms, [&](const auto& term) {
      return is_made_in(term.first, loop);
    });
  };
  const auto precedes = [&](BoxAccess first, BoxAccess second, int64_t dim) {
    const Affine end = end_along(first, dim);
    const Affine begin = Affine::of(second.origin(dim));
    return is_settled(end) && is_settled(begin) && provably_at_most(end, begin);
  };
  for (int dim = 0; dim < a.tensor().rank(); ++dim) {
    if (constant_int(a.tensor().stride(dim)) != 0 && (precedes(a, b, dim) || precedes(b, a, dim)))
      return true;
  }
  return false;
}

}  // namespace tile
