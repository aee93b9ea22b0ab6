// A vector that is spread along the columns of a 64 x 64 product has 16 lanes in each thread, and
// one along its rows lies in four warps. Neither suits a vector that takes work, or goes both ways:
//
//   decay = cumsum(softplus(steps));  scores * exp(decay[:, None] - decay[None, :])
//
// So each warp may compute all of it, with 2 lanes in a thread, and shuffle it to where it is used.
#include "codegen/gpu/layout/vectors.h"

#include <algorithm>
#include <unordered_map>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/layout/shared_tile.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// In instructions.
constexpr int64_t kCostOfBarrier = 40;
constexpr int64_t kCostOfShuffle = 2;

bool is_special(const Op* op) { return has_trait(op->kind, kFloatOnly) || op->is(OpKind::Div); }

// For each of a thread's lanes.
int64_t cost_of_making(const Value* vector) {
  const Op* op = vector->op;
  if (!op || !op->blocks.empty()) return 0;
  if (op->is(OpKind::Load, OpKind::Scan)) return 4;
  return is_special(op) ? 8 : 1;
}

// What is computed from the rows of a matrix is best left with them.
bool is_free(const Value* value) {
  const auto is_matrix = [](const Value* input) { return input->type.rank() > 1; };
  return value->type.rank() == 1 && !value->type.layout.empty() &&
         std::ranges::none_of(inputs_of(value), is_matrix);
}

class Family {
 public:
  Family(Values members, const Uses& uses, int64_t warp_size)
      : members_(std::move(members)), warp_size_(warp_size) {
    for (const Value* member : members_) {
      for (const Op* user : uses.of(member)) note_use(member, user);
    }
  }

  void lay_out() const {
    // Each copy takes registers, which a few cheap ops are not worth.
    const auto is_costly = [](const Value* member) {
      return !member->op || member->defined_by(OpKind::Scan) || is_special(member->op);
    };
    const Type type = members_[0]->type;
    const auto is_other = [&](const auto& use) { return use.second != type.layout; };
    if (std::ranges::none_of(members_, is_costly) && std::ranges::none_of(wanted_, is_other))
      return;
    std::vector<Layout> layouts{type.layout};
    for (const auto& [member, layout] : wanted_) layouts.push_back(layout);
    layouts.push_back(coalesced_layout(type.shape, 0, 4, warp_size_, warp_size_));
    const Layout best =
        std::ranges::min(layouts, {}, [&](const Layout& layout) { return cost_in(layout); });
    if (wanted_.empty() || cost_in(best) == cost_in(type.layout)) return;
    for (Value* member : members_) member->type.layout = best;
  }

 private:
  void note_use(const Value* member, const Op* user) {
    folds_ += user->is(OpKind::Reduce, OpKind::Scan) ? 1 : 0;
    if (!user->is(OpKind::Arrange) && !is_elementwise(user->kind)) return;
    Layout layout = user->result()->type.layout;
    if (layout.empty() || contains(members_, user->result())) return;
    if (user->is(OpKind::Arrange)) {
      const Ints& dims = user->attributes.ints("dims");
      if (!contains(dims, 0)) return;
      layout = select_dims(layout, {std::ranges::find(dims, 0) - dims.begin()});
    }
    if (!contains(wanted_, std::pair(member, layout))) wanted_.emplace_back(member, layout);
  }

  int64_t cost_in(const Layout& layout) const {
    const int64_t crossing = warps_along(layout, 0, warp_size_) > 1 ? kCostOfBarrier : 0;
    int64_t cost = folds_ * crossing;
    for (const Value* member : members_)
      cost += cost_of_making(member) * count_owned(layout, Owner::Register);
    for (const auto& [member, other] : wanted_) {
      if (other == layout) continue;
      const int64_t lanes = count_owned(other, Owner::Register);
      cost += is_read_again(member) ? lanes : kCostOfShuffle * lanes + crossing;
    }
    return cost;
  }

  Values members_;
  int64_t warp_size_;
  int64_t folds_ = 0;
  std::vector<std::pair<const Value*, Layout>> wanted_;
};

}  // namespace

bool is_read_again(const Value* tile) {
  return reads_ring(tile->defined_by(OpKind::Cast) ? tile->op->operand(0)->op : tile->op);
}

void lay_out_vectors(const Function& function, const Lockstep& lockstep, int64_t warp_size) {
  const std::vector<Op*> roles = find_all(*function.body, OpKind::Roles);
  const Block& consumers = roles.empty() ? *function.body : roles[0]->body();
  Values vectors;
  std::unordered_map<const Value*, Values> neighbours;
  walk(consumers, [&](Op* op) {
    for (const Values& group : lockstep(op)) {
      const Values free = filtered(group, is_free);
      for (Value* vector : free) {
        if (!neighbours.contains(vector)) vectors.push_back(vector);
        std::ranges::copy(free, std::back_inserter(neighbours[vector]));
      }
    }
  });
  const Uses uses(consumers);
  while (!vectors.empty()) {
    const ValueSet family =
        walk_back({vectors[0]}, [&](const Value* vector) { return neighbours.at(vector); });
    const auto is_member = [&](const Value* vector) { return family.contains(vector); };
    Family(filtered(vectors, is_member), uses, warp_size).lay_out();
    std::erase_if(vectors, is_member);
  }
}

}  // namespace tile
