// A row of a dot's left operand reaches only its own row of the result. Where no dead row of that
// result is ever seen, the operand's dead rows may hold anything, and need not be filled.
#include <algorithm>
#include <unordered_set>
#include <utility>

#include "codegen/analysis/integers.h"
#include "codegen/analysis/overlap.h"
#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/access.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

class RowFollower {
 public:
  RowFollower(const Uses& uses, Value* count) : uses_(uses), count_(count) {}

  // Whether the rows from the count on stay in their places until a store skips them.
  bool hides_dead_rows(const Value* tile) {
    if (!seen_.insert(tile).second) return true;
    return std::ranges::all_of(uses_.of(tile), [&](Op* user) {
      for (size_t i = 0; i < user->operands.size(); ++i) {
        if (user->operand(i) == tile && !hides_dead_rows(user, i)) return false;
      }
      return true;
    });
  }

 private:
  bool hides_dead_rows(Op* user, size_t i) {
    switch (user->kind) {
      case OpKind::Store:
      case OpKind::TmaStore:
        return i == 1 && provably_at_most(Affine::of(BoxAccess{user}.count(0)), Affine::of(count_));
      case OpKind::For: return hides_in_slot(user, i - ForOp::kBounds);
      case OpKind::Yield: return hides_in_slot(user->parent->parent, i);
      case OpKind::Wgmma: return i != 1 && hides_dead_rows(user->result());
      case OpKind::Exchange:
        return user->attributes.has("combine") && hides_dead_rows(user->result());
      default:
        return (is_elementwise(user->kind) || user->is(OpKind::Mask)) &&
               hides_dead_rows(user->result());
    }
  }

  bool hides_in_slot(Op* control, size_t slot) {
    if (!control->is(OpKind::For)) return hides_dead_rows(control->result(slot));
    // A row that is dead in one trip may be live in the next.
    return !is_made_in(count_, control) && hides_dead_rows(control->result(slot)) &&
           hides_dead_rows(ForOp{control}.carried(slot));
  }

  const Uses& uses_;
  Value* count_;
  std::unordered_set<const Value*> seen_;
};

// A TMA copy cannot stop at a row inside the tensor, such as the last of a group, and need not.
void copy_past_the_count(BoxAccess fill) {
  if (constant_int(fill.op->operands.back()) || fill.dims()[0] < 0) return;
  Builder builder = Builder::before(fill.op);
  fill.op->operands.pop_back();
  Value* count = std::exchange(fill.count(0), builder.integer(fill.value()->type.size(0)));
  Value* size = fill.tensor().size(fill.dims()[0]);
  Value* has_map = builder.less(builder.integer(0, size->dtype()), size);
  if (provably_at_most(1, Affine::of(count))) has_map = builder.boolean(true);
  fill.op->operands.push_back(builder.both(has_map, tma_condition(builder, fill)));
  fill.count(0) = count;
}

}  // namespace

void loosen_rows(Function& function) {
  const Uses uses(*function.body);
  for (Op* fill : find_all(*function.body, OpKind::Fill)) {
    Value* ring = fill->operand(1);
    Attributes& facts = ring->op->attributes;
    if (!facts.flag("streams") || facts.integer("inner") != 1) continue;
    RowFollower follower(uses, BoxAccess{fill}.count(0));
    const auto hides = [&](const Op* user) {
      return user == fill || (user->is(OpKind::Take) && follower.hides_dead_rows(user->result()));
    };
    if (!std::ranges::all_of(uses.of(ring), hides)) continue;
    facts.set("loose_rows", 1);
    if (!facts.has("copy_bytes")) copy_past_the_count({fill});
  }
}

}  // namespace tile
