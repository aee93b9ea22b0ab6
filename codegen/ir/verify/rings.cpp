// A ring whose ops do not pair up hangs its kernel. Each tile must be filled, taken and released,
// in that order, on every path: a trip of a loop leaves as many under way as it found, and both
// sides of a branch leave the same.
//
// A producer has a copy of the loops, so its fills are counted against the consumers' takes, under
// each nest of loops and branches. Passes may cut the two copies differently, and the counts can
// then be compared only where the bounds are constants.
#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <unordered_map>

#include "codegen/ir/verify/rules.h"

namespace tile::rules {
namespace {

// How often a block runs: `times` for each run of the nest whose trips are not known.
struct Frequency {
  size_t nest = 0;  // A hash of its bounds and tests, or 0 if there is none.
  double times = 1;
};

struct Slots {
  int filled = 0;  // And not yet taken.
  int taken = 0;   // And not yet released.
  // A loop has released the {previous} tile in each trip, and so still holds its last.
  bool lags = false;
  bool operator==(const Slots&) const = default;
};

class RingChecker {
 public:
  RingChecker(const Function& function, const Value* ring)
      : ring_(ring),
        has_producer_(has_op(*function.body, OpKind::Roles)),
        has_releases_(has_op(*function.body, OpKind::Await) ||
                      has_op(*function.body, OpKind::Release)) {
    if (has_producer_) return;
    for (const Op* fill : find_all(*function.body, OpKind::Fill))
      fills_apart_ |= fill->operand(1) == ring && fill->attributes.flag("early");
  }

  void run() {
    require(visit(*ring_->block(), {}, {}) == Slots{}, "a tile is never taken, or never released");
    require(fills_.empty() == takes_.empty(), "it is filled or taken, but not both");
    if (!has_producer_) return;
    fills_.try_emplace(0);
    takes_.try_emplace(0);
    const auto same_nest = [](const auto& a, const auto& b) { return a.first == b.first; };
    require(!std::ranges::equal(fills_, takes_, same_nest) || fills_ == takes_,
            "the producer fills more or fewer tiles than the consumers take");
  }

 private:
  Slots visit(const Block& block, Slots slots, Frequency runs) {
    for (const auto& op : block.ops) {
      if (!op->blocks.empty()) slots = visit_blocks(op.get(), slots, runs);
      if (!contains(op->operands, ring_)) continue;
      const bool fills = op->is(OpKind::Fill);
      require(!has_producer_ || fills == in_producer_, "only the producer fills, and only that");
      if (fills) {
        fills_[runs.nest] += runs.times;
        if (!fills_apart_) ++slots.filled;
      } else if (op->is(OpKind::Take)) {
        takes_[runs.nest] += runs.times;
        require(fills_apart_ || slots.filled-- > 0, "a tile is taken before it is filled");
        if (has_releases_) ++slots.taken;
      } else if (const bool previous = op->attributes.flag("previous"); previous || !slots.lags) {
        require(slots.taken-- > 0, "a tile is released before it is taken");
        slots.lags = previous;
      } else {
        slots.lags = false;
      }
    }
    return slots;
  }

  Slots visit_blocks(Op* op, Slots before, Frequency runs) {
    const Slots first = visit(op->body(), before, inside(op, runs));
    if (op->is(OpKind::For)) {
      require(first.filled == before.filled && first.taken == before.taken,
              "a trip of a loop does not free what it fills and takes");
    } else if (op->is(OpKind::Roles)) {
      in_producer_ = true;
      visit(op->body(1), before, runs);
    } else if (op->is(OpKind::If)) {
      runs.nest = ~inside(op, runs).nest;
      const Slots second = visit(op->body(1), before, runs);
      // A lagging loop releases nothing in its first trip, and nothing afterwards if it had none.
      const bool guards_lag = first.lags != before.lags && second == before;
      require(first == second || guards_lag, "the sides of a branch leave different tiles");
    }
    return first;
  }

  Frequency inside(Op* op, Frequency runs) {
    if (op->is(OpKind::If)) return {mix(runs.nest, hash(op->operand(0))), runs.times};
    if (!op->is(OpKind::For)) return runs;
    const ForOp loop{op};
    const auto begin = constant_number(loop.begin());
    const auto end = constant_number(loop.end());
    const auto step = constant_number(loop.step());
    if (!begin || !end || !step) return {mix(runs.nest, hash(loop.index())), runs.times};
    return {runs.nest, runs.times * std::max(std::ceil((*end - *begin) / *step), 0.0)};
  }

  static size_t mix(size_t a, size_t b) { return (std::rotl(a, 23) ^ b) * 0x9e3779b97f4a7c15 + 1; }

  // The same for values that the two roles compute in the same way.
  size_t hash(const Value* value) {
    if (const auto found = hashes_.find(value); found != hashes_.end()) return found->second;
    const Op* op = value->op ? value->op : value->owner->parent;
    const bool counts = !value->op && op->is(OpKind::For) && value->index() == 0;
    size_t mixed = std::hash<const Value*>()(value);
    if (counts || (op->blocks.empty() && !op->is(OpKind::Param))) {
      mixed = mix(static_cast<size_t>(op->kind), constant_int(value).value_or(0));
      for (size_t i = 0; i < (counts ? ForOp::kBounds : op->operands.size()); ++i)
        mixed = mix(mixed, hash(op->operand(i)));
    }
    return hashes_[value] = mixed;
  }

  const Value* ring_;
  bool has_producer_;
  bool has_releases_;  // With no producer, and until awaits are placed, there are none.
  // Whether fills are off the path of the takes: the producer's, or early ones for other trips.
  bool fills_apart_ = has_producer_;
  bool in_producer_ = false;
  std::map<size_t, double> fills_;  // By nest.
  std::map<size_t, double> takes_;
  std::unordered_map<const Value*, size_t> hashes_;
};

}  // namespace

void check_ring(const Function& function, const Op& ring) {
  RingChecker(function, ring.result()).run();
}

}  // namespace tile::rules
