// Dots end in the order in which they start, so waiting for one is waiting until only those started
// after it still run. None runs past the end of its block, except in a loop that only accumulates:
// there each iteration waits for the dots of the one before.
//
//   for k:  take a, b;  acc = wgmma(a, b, acc);  await {leave=1};  release the a and b before
//   await {leave=0};  release the last a and b
//
// A ring's slot is released once its last reader has ended. TMA writes through the async proxy, as
// wgmma reads, and may overtake a thread's own loads. So a slot that threads have loaded from is
// released only after a proxy fence.
#include <algorithm>
#include <deque>
#include <utility>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/shared_tile.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

bool holds(const Op* op, OpKind kind) {
  return std::ranges::any_of(op->blocks, [&](const auto& block) { return has_op(*block, kind); });
}

// The wgmma whose accumulator is the only use of this value; else null.
Op* continuation(const Uses& uses, const Value* value) {
  Op* user = uses.only(value);
  const bool continues = user && user->is(OpKind::Wgmma) && user->operand(2) == value;
  return continues && user->parent == value->block() ? user : nullptr;
}

bool is_loaded_by_threads(const Op* take) {
  const auto reads = [&](const Value* operand) { return source_of_shared(operand) == take; };
  return has_op(*take->parent, [&](const Op* op) {
    return !op->is(OpKind::Wgmma, OpKind::Arrange) && std::ranges::any_of(op->operands, reads);
  });
}

bool ends_with_fence(const Op* op) {
  return op->is(OpKind::Stage) && op->attributes.flag("swizzled");
}

// A fence stalls until the loads have ended, so they share one that is there anyway, or else one
// that hides behind the last dot.
Op* fence_point(Op* reader, const Value* ring) {
  Op* point = reader;
  for (auto next = std::next(reader->position); next != reader->parent->ops.end(); ++next) {
    Op* op = next->get();
    const bool takes_again = op->is(OpKind::Take) && op->operand(0) == ring;
    if (takes_again || op->is(OpKind::Exchange) || holds(op, OpKind::Take)) break;
    if (ends_with_fence(op)) return op;
    if (op->is(OpKind::Wgmma)) point = op;
  }
  return point;
}

// A fence is each thread's own, so the warp's threads must then meet.
void add_fence(Op* release) {
  release->attributes.set("fences", 1);
  release->attributes.set("syncs_warp", 1);
}

void make_pending(Value* value) { value->type.kind = TypeKind::Pending; }

// Turns pending values into tiles for all their users.
void await(Builder& builder, const Values& pending, int64_t leave) {
  Op* op = builder.create(OpKind::Await, {}, {}, {{"leave", leave}});
  for (Value* value : pending) {
    replace_uses(value, op->add_result(value->type.with(TypeKind::Tile), value->name));
  }
  op->operands = pending;
}

// The carried slots of a loop in which every dot just adds to one of them, from shared memory that
// the next iteration does not need back. Empty for any other op.
std::vector<size_t> accumulating_slots(Op* op, const Uses& uses) {
  if (!op->is(OpKind::For)) return {};
  const ForOp loop{op};
  const Block& body = op->body();
  std::vector<size_t> slots;
  size_t chained = 0;
  for (size_t i = 0; i < loop.carried_count(); ++i) {
    const Value* value = loop.carried(i);
    size_t length = 0;
    for (; const Op* wgmma = continuation(uses, value); ++length) value = wgmma->result();
    if (length == 0 || value != loop.yielded(i) || !uses.only(value)) continue;
    slots.push_back(i);
    chained += length;
  }
  const std::vector<Op*> wgmmas = find_all(body, OpKind::Wgmma);
  const std::vector<Op*> takes = find_all(body, OpKind::Take);
  const auto stays_put = [&](const Value* operand) {
    const Op* source = source_of_shared(operand);
    return source && (source->is(OpKind::Take) || !source->is_within(op));
  };
  const auto has_spare_slot = [&](const Op* take) {
    return take->parent == &body && take->operand(0)->op->attributes.integer("stages") >= 2 &&
           std::ranges::count(takes, take->operands, &Op::operands) == 1;
  };
  const bool overlaps = chained == wgmmas.size() && std::ranges::all_of(takes, has_spare_slot) &&
                        std::ranges::all_of(wgmmas, [&](const Op* wgmma) {
                          return stays_put(wgmma->operand(0)) && stays_put(wgmma->operand(1));
                        });
  return overlaps ? slots : std::vector<size_t>{};
}

void overlap_iterations(ForOp loop, const std::vector<size_t>& slots) {
  const Block& body = loop.op->body();
  const auto release_all = [&](const Attributes& which) {
    return [&body, which](Builder& builder) {
      for (const Op* take : find_all(body, OpKind::Take)) {
        Op* release = builder.create(OpKind::Release, take->operands, {}, which);
        if (is_loaded_by_threads(take)) add_fence(release);
      }
    };
  };
  const std::vector<Op*> wgmmas = find_all(body, OpKind::Wgmma);
  for (const Op* wgmma : wgmmas) make_pending(wgmma->result());
  Values results;
  for (const size_t i : slots) {
    Value*& initial = loop.initial(i);
    initial = Builder::before(loop.op).value(OpKind::Defer, {initial},
                                             initial->type.with(TypeKind::Pending));
    initial->name = loop.carried(i)->name;
    make_pending(loop.carried(i));
    make_pending(results.emplace_back(loop.op->result(i)));
  }
  Builder inside = Builder::after(wgmmas.back());
  await(inside, {}, std::ssize(wgmmas));
  inside.when(inside.less(loop.begin(), loop.index()), release_all({{"previous", int64_t{1}}}));
  Builder after = Builder::after(loop.op);
  await(after, results, 0);
  after.when(after.less(loop.begin(), loop.end()), release_all({}));
}

class Placer {
 public:
  Placer(Block& block, const Uses& uses) : block_(block), uses_(uses) {}

  void run() {
    for (Op* op : block_.snapshot()) {
      Builder before = Builder::before(op);
      Builder after = Builder::after(op);  // Stays behind whatever the visit adds.
      retire(before, must_end_before(op));
      visit(op);
      if (!op->is(OpKind::Wgmma)) release_read_by(after, op);
      release_loaded(after, op);
    }
    Builder end(block_);
    retire(end, running_.size());
  }

 private:
  struct Held {
    Value* ring;
    Op* reader;
    bool is_loaded;
  };
  // A slot that no dot reads any more.
  struct Loaded {
    Value* ring;
    Op* fence_point;
  };

  // How many of the running dots, oldest first.
  size_t must_end_before(Op* op) const {
    const bool takes_again = op->is(OpKind::Take) && contains(held_, op->operand(0), &Held::ring);
    const bool reuses_slots =
        takes_again || op->attributes.flag("over_rings") || op->attributes.flag("alone");
    if (op->is(OpKind::Yield) || reuses_slots || holds(op, OpKind::Wgmma)) return running_.size();
    const Values operands = all_operands(op);
    size_t count = 0;
    for (size_t i = 0; i < running_.size(); ++i) {
      const Value* result = running_[i]->result();
      if (contains(operands, result) && continuation(uses_, result) != op) count = i + 1;
    }
    return count;
  }

  void visit(Op* op) {
    if (op->is(OpKind::Wgmma)) {
      make_pending(op->result());
      running_.push_back(op);
    } else if (op->is(OpKind::Take)) {
      held_.push_back({op->operand(0), last_reader(op), is_loaded_by_threads(op)});
    } else if (const auto slots = accumulating_slots(op, uses_); !slots.empty()) {
      overlap_iterations({op}, slots);
    } else {
      for (const auto& inner : op->blocks) Placer(*inner, uses_).run();
    }
  }

  void retire(Builder& builder, size_t count) {
    if (count == 0) return;
    std::vector<Op*> ended;
    Values results;
    for (; count > 0; --count) {
      Op* wgmma = ended.emplace_back(running_.front());
      running_.pop_front();
      const Op* heir = continuation(uses_, wgmma->result());
      if (!heir || heir->result()->type.kind != TypeKind::Pending)
        results.push_back(wgmma->result());
    }
    await(builder, results, std::ssize(running_));
    for (const Op* wgmma : ended) release_read_by(builder, wgmma);
  }

  void release_read_by(Builder& builder, const Op* reader) {
    for (const Held& held : held_) {
      if (held.reader != reader) continue;
      if (held.is_loaded && !reader->is(OpKind::Wgmma)) {
        loaded_.push_back({held.ring, fence_point(held.reader, held.ring)});
        continue;
      }
      Op* release = builder.create(OpKind::Release, {held.ring});
      if (held.is_loaded) add_fence(release);
      // A dot that may be skipped has not brought the warp's threads together.
      if (!reader->is(OpKind::Wgmma)) release->attributes.set("syncs_warp", 1);
    }
    std::erase_if(held_, [&](const Held& held) { return held.reader == reader; });
  }

  void release_loaded(Builder& builder, const Op* point) {
    bool is_first = true;
    for (const Loaded& loaded : loaded_) {
      if (loaded.fence_point != point) continue;
      Op* release = builder.create(OpKind::Release, {loaded.ring});
      if (!std::exchange(is_first, false)) continue;
      release->attributes.set("syncs_warp", 1);
      if (!ends_with_fence(point)) add_fence(release);
    }
  }

  Block& block_;
  const Uses& uses_;
  std::deque<Op*> running_;
  std::vector<Held> held_;
  std::vector<Loaded> loaded_;
};

}  // namespace

void place_awaits(Function& function) {
  if (!has_op(*function.body, OpKind::Wgmma)) return;
  const Uses uses(*function.body);
  Placer(*function.body, uses).run();
}

}  // namespace tile
