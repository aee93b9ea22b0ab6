// A ring that is always taken and released along with an earlier one {follows} it: the two have one
// pair of barriers for each slot, so the consumers wait once, arrive once and keep one position.
//
//   take a; take b; wgmma; await; release a; release b      only `a` waits, and arrives after `b`
//
// That work hides behind a running dot, but not in a loop that computes with each step's product.
#include <algorithm>

#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// Whether `later` follows in the same block, and no dot ends in between.
bool follows_closely(const Op* earlier, const Op* later) {
  for (auto next = earlier->position; next != earlier->parent->ops.end(); ++next) {
    if (next->get() == later) return true;
    if ((*next)->is(OpKind::Await) || !(*next)->blocks.empty()) break;
  }
  return false;
}

class Sharer {
 public:
  explicit Sharer(const Block& body) : uses_(body) {}

  bool can_follow(const Op* leader, const Op* ring) const {
    const auto kind = [](const Op* op) {
      return std::pair(op->attributes.integer("stages"), op->attributes.flag("streams"));
    };
    // A vector's slot may stay full a while longer.
    const bool is_small = ring->result()->type.rank() == 1;
    const auto ends_together = [&](const Op* own, const Op* other) {
      return own->parent == other->parent &&
             own->attributes.flag("previous") == other->attributes.flag("previous") &&
             (follows_closely(own, other) || follows_closely(other, own) ||
              (is_small && comes_first(other, own)));
    };
    return kind(leader) == kind(ring) && !leader->attributes.flag("follows") &&
           !leader->attributes.flag("multicast") && !ring->attributes.flag("multicast") &&
           std::ranges::equal(users(leader, OpKind::Take), users(ring, OpKind::Take),
                              follows_closely) &&
           std::ranges::equal(users(leader, OpKind::Release), users(ring, OpKind::Release),
                              ends_together);
  }

  void follow(const Op* leader, Op* ring) const {
    ring->attributes.set("follows", 1);
    ring->attributes.set("barriers", leader->attributes.integer("barriers"));
    const std::vector<Op*> others = users(ring, OpKind::Release);
    auto other = others.begin();
    for (Op* own : users(leader, OpKind::Release)) {
      if (comes_first(own, *other)) {
        own->move_before(*other);
        (*other)->move_before(own);
      }
      ++other;
    }
  }

 private:
  static bool comes_first(const Op* a, const Op* b) {
    return std::any_of(a->position, a->parent->ops.end(),
                       [&](const auto& op) { return op.get() == b; });
  }

  std::vector<Op*> users(const Op* ring, OpKind kind) const {
    return filtered(uses_.of(ring->result()), [&](const Op* op) { return op->is(kind); });
  }

  Uses uses_;
};

}  // namespace

void share_barriers(Function& function) {
  if (!function.attributes.has("producer_threads")) return;
  const Sharer sharer(*function.body);
  std::vector<Op*> taken;
  for (const Op* take : find_all(*function.body, OpKind::Take)) {
    Op* ring = take->operand(0)->op;
    if (contains(taken, ring)) continue;
    const auto leader =
        std::ranges::find_if(taken, [&](const Op* each) { return sharer.can_follow(each, ring); });
    if (leader != taken.end()) sharer.follow(*leader, ring);
    taken.push_back(ring);
  }
}

}  // namespace tile
