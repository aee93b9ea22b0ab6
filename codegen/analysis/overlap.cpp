#include "codegen/analysis/overlap.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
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

// An origin or a count as the user means it. It lies in a tensor, so neither a cast to the index
// dtype nor a sum with data has wrapped.
Affine as_meant(Value* value) {
  const Affine computed = Affine::of(value);
  Affine sum = computed.constant;
  for (const auto& [term, factor] : computed.terms) {
    const Op* op = std::abs(factor) == 1 ? term->op : nullptr;
    Affine meant = Affine::of(term);
    if (op && op->is(OpKind::Cast) && op->operand(0)->dtype() == DType::I64) {
      meant = as_meant(op->operand(0));
    } else if (op && op->is(OpKind::Add) && is_index_dtype(term->dtype())) {
      meant = as_meant(op->operand(0)) + as_meant(op->operand(1));
    }
    sum = sum + meant * factor;
  }
  return sum;
}

// Whether the scalar is the same in every trip. It may be loaded in each.
bool stays_in(const Value* scalar, Op* loop) {
  const Op* load = scalar->defined_by(OpKind::Load);
  if (!load) return is_invariant_in(scalar, loop);
  const auto stays = [&](const Value* origin) { return is_invariant_in(origin, loop); };
  return !is_made_in(scalar, loop) ||
         (std::ranges::all_of(load->operands | std::views::drop(1), stays) &&
          Effects(loop).never_changes(TensorOp(load->operand(0))));
}

// Whether the value counts the loop's trips, as the number of a tile does.
bool counts_trips(const Value* value, ForOp loop) {
  const Op* op = value->op;
  if (!op || !op->is(OpKind::Div, OpKind::FloorDiv) || !are_equal(op->operand(1), loop.step()))
    return false;
  return are_equal(Affine::of(op->operand(0)), Affine::of(loop.index()) - Affine::of(loop.begin()));
}

// Whether each trip has a stretch of its own along this dimension of the tensor.
bool moves_along(ForOp loop, BoxAccess box, int64_t tensor_dim) {
  if (constant_int(box.tensor().stride(tensor_dim)) == 0) return false;
  const Affine origin = as_meant(box.origin(tensor_dim));
  if (origin.terms.size() == 1 && counts_trips(origin.terms.begin()->first, loop))
    return box.dim_along(tensor_dim) == box.rank();
  const int64_t pace = std::abs(origin.coefficient(loop.index()));
  const auto stays = [&](const auto& term) {
    return term.first == loop.index() || stays_in(term.first, loop.op);
  };
  if (pace == 0 || !Integers::can_scale(Affine::of(loop.step()), pace) ||
      !std::ranges::all_of(origin.terms, stays) || std::ranges::count(box.dims(), tensor_dim) > 1) {
    return false;
  }
  const int64_t dim = box.dim_along(tensor_dim);
  return dim == box.rank() ||
         provably_at_most(as_meant(box.count(dim)), Affine::of(loop.step()) * pace);
}

// Whether the two keep to their own parts of each period of a loop, as t and t + 1 do for an even
// t.
bool interleave(BoxAccess a, BoxAccess b, int64_t tensor_dim, const Op* loop) {
  Integers integers;
  int64_t period = 0;
  const auto settled_part = [&](BoxAccess box) {
    Affine origin = as_meant(box.origin(tensor_dim));
    std::erase_if(origin.terms, [&](const auto& term) {
      if (!is_made_in(term.first, loop)) return false;
      period = std::gcd(period, integers.divisor(integers.of(term.first) * term.second));
      return true;
    });
    return origin;
  };
  const Affine gap = settled_part(b) - settled_part(a);
  if (!gap.is_constant() || period == 0) return false;
  const auto fits = [&](BoxAccess box, int64_t room) {
    return provably_at_most(end_along(box, tensor_dim) - Affine::of(box.origin(tensor_dim)), room);
  };
  const int64_t ahead = gap.constant - floor_div(gap.constant, period) * period;
  return fits(a, ahead) && fits(b, period - ahead);
}

}  // namespace

bool is_made_in(const Value* value, const Op* loop) {
  return value->block()->parent && value->block()->parent->is_within(loop);
}

bool is_invariant_in(const Value* scalar, const Op* around) {
  if (!scalar->type.is_scalar()) return false;
  const auto sources = [&](const Value* value) {
    return value->op && is_made_in(value, around) ? value->op->operands : Values{};
  };
  return std::ranges::all_of(walk_back({scalar}, sources), [&](const Value* value) {
    return !is_made_in(value, around) || is_constant(value) ||
           (value->op && is_elementwise(value->op->kind));
  });
}

bool move_together(ForOp loop, BoxAccess a, BoxAccess b) {
  return a.op->operand(0) == b.op->operand(0) &&
         std::ranges::any_of(ascending(a.tensor().rank()), [&](int64_t dim) {
           return are_equal(as_meant(a.origin(dim)), as_meant(b.origin(dim))) &&
                  moves_along(loop, a, dim) && moves_along(loop, b, dim);
         });
}

bool never_repeats_a_place(Op* store) {
  for (Op* outer = store->parent->parent; outer; outer = outer->parent->parent) {
    if (outer->is(OpKind::For) && !moves_with({outer}, {store})) return false;
  }
  return true;
}

bool are_apart(BoxAccess a, BoxAccess b, Trips trips) {
  if (a.op->operand(0) != b.op->operand(0)) return false;
  const Op* loop = trips == Trips::Any ? common_loop(a.op, b.op) : nullptr;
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
    if (constant_int(a.tensor().stride(dim)) == 0) continue;
    if (precedes(a, b, dim) || precedes(b, a, dim) || (loop && interleave(a, b, dim, loop)))
      return true;
  }
  return false;
}

}  // namespace tile
