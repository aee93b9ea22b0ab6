// A reduction makes threads wait for each other, and a loop need do that only once:
//
//   total = for { total + reduce(x) }
//
// becomes
//
//   total + reduce(for { lanes + x })

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// Of each thread, for all the lanes that one loop then carries.
constexpr int64_t kMostCarriedBytes = 256;
// And for those of one reduction that needs only shuffles, which cost little beside so many.
constexpr int64_t kMostShuffledBytes = 128;
constexpr int64_t kLeastWarpSize = 32;

// The reduction that is all that a trip joins to this carried value; else null.
Op* joined_reduction(ForOp loop, size_t i, const Uses& uses) {
  const Op* join = uses.only(loop.carried(i));
  if (!join || join != loop.yielded(i)->op || !is_elementwise(join->kind) ||
      !uses.only(join->result()))
    return nullptr;
  const Value* other =
      join->operands.front() == loop.carried(i) ? join->operands.back() : join->operands.front();
  Op* reduce = other->defined_by(OpKind::Reduce);
  const bool is_joined = reduce && reduce->parent == join->parent && uses.only(other) &&
                         other->type == join->result()->type &&
                         reduce->attributes.text("combine") == name_of(join->kind);
  return is_joined ? reduce : nullptr;
}

// With a row for each warp, or more, no warp waits for another.
bool is_cheap_in_place(const Op* reduce, int64_t threads) {
  constexpr int64_t kLeastLanes = 16;  // Of a row, in each thread.
  const Type& type = reduce->operand(0)->type;
  return reduce->attributes.integer("dim") == type.rank() - 1 &&
         reduce->result()->type.elements() * kLeastWarpSize >= threads &&
         type.shape.back().size >= kLeastLanes * kLeastWarpSize &&
         type.bytes() > kMostShuffledBytes * threads;
}

// Where a lone warp's threads each have whole vectors of the result, they share nothing to fold.
bool stays_in_threads(const Op* reduce, int64_t threads) {
  constexpr int64_t kVectorBytes = 16;
  const Type& type = reduce->operand(0)->type;
  const int64_t row_bytes = type.shape.back().size * bytes_of(type.dtype);
  return type.rank() == 2 && reduce->attributes.integer("dim") == 0 && threads == kLeastWarpSize &&
         row_bytes % (kVectorBytes * threads) == 0;
}

void defer(ForOp loop, size_t i, const Op* reduce) {
  const OpKind combine = loop.yielded(i)->op->kind;
  const Type& type = reduce->operand(0)->type;
  Op* yield = loop.op->body().last();
  loop.op->operands.push_back(
      Builder::before(loop.op).constant(exact_identity_of(combine, type.dtype), type));
  Value* lanes = loop.op->body().add_argument(type, loop.carried(i)->name);
  yield->operands.push_back(Builder::before(yield).apply(combine, {lanes, reduce->operand(0)}));
  Builder after = Builder::after(loop.op);
  Value* folded = after.value(OpKind::Reduce, {loop.op->add_result(type)}, reduce->result()->type,
                              reduce->attributes);
  replace_uses(loop.op->result(i), after.apply(combine, {loop.initial(i), folded}));
}

}  // namespace

void defer_reductions(Function& function) {
  if (has_dots(*function.body)) return;
  const int64_t threads = function.attributes.integer("threads");
  for (Op* op : find_all(*function.body, OpKind::For)) {
    const ForOp loop{op};
    const Uses uses(op->body());
    int64_t room = kMostCarriedBytes * threads;
    for (size_t i = loop.is_while() ? 1 : 0, count = loop.carried_count(); i < count; ++i) {
      const Op* reduce = joined_reduction(loop, i, uses);
      if (!reduce || is_cheap_in_place(reduce, threads) || stays_in_threads(reduce, threads))
        continue;
      room -= reduce->operand(0)->type.bytes();
      if (room >= 0) defer(loop, i, reduce);
    }
  }
  remove_dead_code(*function.body);
}

}  // namespace tile
