// An op that both writes and reads shared memory has a barrier of its own in between. This pass
// adds those that separate one op from an earlier one, such as a dot from the `stage` that it
// reads.
#include <algorithm>
#include <set>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/analysis/integers.h"
#include "codegen/analysis/overlap.h"
#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/layout/shared_tile.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/builder.h"

namespace tile {
namespace {

// What some thread may still be doing, as no barrier has come since.
struct Unsettled {
  std::set<const Scratch*> reading;
  std::set<const Op*> staging;
  std::set<Op*> accesses;

  void merge(const Unsettled& other) {
    reading.insert(other.reading.begin(), other.reading.end());
    staging.insert(other.staging.begin(), other.staging.end());
    accesses.insert(other.accesses.begin(), other.accesses.end());
  }
};

bool overlap(const Scratch& a, const Scratch& b) {
  const int64_t gap = b.op->attributes.integer("offset") - a.op->attributes.integer("offset");
  // The barrier that showed the one buffer written also showed the other read.
  if (gap == 0 && a.bytes == b.bytes && a.op->attributes.flag("alternates") &&
      b.op->attributes.flag("alternates")) {
    return false;
  }
  return gap < a.bytes && -gap < b.bytes;
}

// Whether any element that both touch is one thread's own in both, so that its order is enough.
bool stay_in_threads(BoxAccess a, BoxAccess b, int64_t threads) {
  const Type& type = a.value()->type;
  const auto is_plain = [](BoxAccess box) {
    return !box.head() && !is_misaligned(box) && !box.op->attributes.flag("adds");
  };
  if (a.op->operand(0) != b.op->operand(0) || a.dims() != b.dims() || b.value()->type != type ||
      count_owned(type.layout, Owner::Thread) != threads || !is_plain(a) || !is_plain(b)) {
    return false;
  }
  for (int dim = 0; dim < a.tensor().rank(); ++dim) {
    if (constant_int(a.tensor().stride(dim)) == 0) return false;
  }
  return std::ranges::all_of(ascending(type.rank()), [&](int64_t dim) {
    const int64_t along = a.dims()[dim];
    return along >= 0 && std::ranges::count(a.dims(), along) == 1 &&
           is_multiple_of(a.origin(along), type.size(dim)) &&
           is_multiple_of(b.origin(along), type.size(dim));
  });
}

bool conflict(Op* earlier, Op* later, int64_t threads) {
  if (is_box_access(earlier) && is_box_access(later) &&
      stay_in_threads({earlier}, {later}, threads))
    return false;
  if (earlier == later && later->is(OpKind::Store))
    return !later->attributes.flag("adds") && !never_repeats_a_place(later);
  // One thread acquires or releases on behalf of the whole program.
  if (earlier != later && (is_ordered_atomic(earlier) || is_ordered_atomic(later))) return true;
  if (TensorOp(earlier->operand(0)).alias() != TensorOp(later->operand(0)).alias()) return false;
  if (earlier->is(OpKind::Store) && later->is(OpKind::Store)) return !are_apart({earlier}, {later});
  if (earlier->is(OpKind::Atomic) && later->is(OpKind::Atomic)) return earlier != later;
  return has_trait(earlier->kind, kWrites) || has_trait(later->kind, kWrites);
}

class Inserter {
 public:
  // With no `threads`, nothing is known of which thread holds what.
  Inserter(std::vector<Scratch> scratch, int64_t threads)
      : scratch_(std::move(scratch)), threads_(threads) {}

  void visit(const Block& block, Unsettled& state) const {
    for (Op* op : block.snapshot()) {
      const auto own = std::ranges::find(scratch_, op, &Scratch::op);
      const bool touches_tensor = is_access(op) && !op->is(OpKind::Fill, OpKind::TmaStore);
      const auto overwrites = [&](const Scratch* other) { return overlap(*own, *other); };
      const auto races = [&](Op* earlier) { return conflict(earlier, op, threads_); };
      const auto is_staging = [&](const Value* value) {
        return state.staging.contains(source_of_shared(value));
      };
      const bool reads_staged = !state.staging.empty() && !op->is(OpKind::Arrange) &&
                                std::ranges::any_of(all_operands(op), is_staging);
      if (reads_staged || op->attributes.flag("over_rings") ||
          (own != scratch_.end() && std::ranges::any_of(state.reading, overwrites)) ||
          (touches_tensor && std::ranges::any_of(state.accesses, races))) {
        Builder::before(op).create(OpKind::Barrier, {});
        state = {};
      }
      if (touches_tensor) state.accesses.insert(op);
      if (op->is(OpKind::Stage)) {
        state.staging.insert(op);
      } else if (op->is(OpKind::Barrier) || (own != scratch_.end() && !gathers_tiles(op))) {
        state = {};
      }
      visit_blocks(op, state);
      for (const Scratch& scratch : scratch_) {
        if (scratch.last == op) state.reading.insert(&scratch);
      }
    }
  }

 private:
  void visit_blocks(const Op* op, Unsettled& state) const {
    const Unsettled entry = state;
    for (const auto& block : op->blocks) {
      Unsettled inside = entry;
      visit(*block, inside);
      if (op->is(OpKind::For)) {
        // Once more, for what the iteration before leaves behind.
        inside.merge(entry);
        visit(*block, inside);
      }
      state.merge(inside);
    }
  }

  std::vector<Scratch> scratch_;
  int64_t threads_;
};

}  // namespace

void insert_barriers(Function& function, const Target& target) {
  Unsettled state;
  Inserter(find_scratch(function, target), function.attributes.integer("threads"))
      .visit(*function.body, state);
}

void order_accesses(Function& function) {
  Unsettled state;
  Inserter({}, 0).visit(*function.body, state);
}

}  // namespace tile
