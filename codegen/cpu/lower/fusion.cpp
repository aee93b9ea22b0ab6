// A tile is fused unless it cannot be computed lane by lane, or that would repeat costly work, or
// read a tensor that has changed. In `e = exp(x - max(x)); e / sum(e)`, the load and the difference
// are fused. `e` gets memory, since the sum and the store would each compute it.
#include "codegen/cpu/lower/fusion.h"

#include <algorithm>
#include <ranges>

#include "codegen/analysis/effects.h"

namespace tile::cpu {
namespace {

// In simple instructions: what is worth computing again rather than writing and reading back.
constexpr int64_t kCheap = 3;

bool is_broadcast(const Op* op) {
  return op->is(OpKind::Arrange) && op->result()->type.elements() > op->operand(0)->type.elements();
}

// A load with a tile for a mask is out: on a lane that is not needed, the mask may be anything. So
// may a gather's indices, but a store knows which lanes it needs.
bool can_fuse(Op* op, const Uses& uses) {
  if (op->results.size() != 1 || !op->result()->type.is_tile()) return false;
  if (op->is(OpKind::Gather)) {
    Op* user = uses.only(op->result());
    return user && user->is(OpKind::Store) && user->parent == op->parent &&
           BoxAccess{user}.value() == op->result();
  }
  if (op->is(OpKind::Load)) return !BoxAccess{op}.is_masked_by_lane();
  return is_elementwise(op->kind) ||
         op->is(OpKind::Constant, OpKind::Iota, OpKind::Arrange, OpKind::Mask);
}

int64_t own_cost(const Op* op) {
  switch (op->kind) {
    case OpKind::Constant:
    case OpKind::Iota:
    case OpKind::Arrange:
    case OpKind::Mask: return 0;
    case OpKind::Fma: return 1;
    case OpKind::Div:
    case OpKind::Rem:
    case OpKind::FloorDiv:
    case OpKind::Mod: return kCheap + 1;
    default: return has_trait(op->kind, kFloatOnly) ? kCheap + 1 : 1;
  }
}

bool reads_lane_for_lane(const Op* user, const Value* tile) {
  if (user->is(OpKind::Dot)) return user->operand(0) != tile && user->operand(1) != tile;
  return is_elementwise(user->kind) || user->is(OpKind::Mask);
}

bool is_in_deeper_loop(const Op* reader, const Block* block) {
  for (const Block* at = reader->parent; at != block; at = at->parent->parent) {
    if (!at->parent->is(OpKind::If)) return true;
  }
  return false;
}

bool is_yielded_by_loop(const Op* user) {
  return user->is(OpKind::Yield) && user->parent->parent->is(OpKind::For);
}

// An atomic may also make another thread's writes visible, to any tensor.
bool may_change(Op* op, TensorOp tensor) {
  const Effects effects(op);
  return effects.may_write(tensor) || !effects.atomics().empty();
}

}  // namespace

Fusion::Fusion(const Function& function) : uses_(*function.body) {
  std::vector<Op*> candidates;
  walk(*function.body, [&](Op* op) {
    order_.emplace(op, order_.size());
    if (!can_fuse(op, uses_)) return;
    candidates.push_back(op);
    find_cost(op);
  });
  for (Op* op : std::views::reverse(candidates)) {
    readers_[op->result()] = find_readers(op->result());
    if (should_fuse(op)) fused_.insert(op->result());
  }
  for (Op* op : candidates) count_reads(op);
  for (Op* loop : find_all(*function.body, OpKind::For)) find_overwrites({loop});
}

void Fusion::find_cost(const Op* op) {
  int64_t cost = own_cost(op);
  for (const Value* operand : op->operands) {
    if (!is_broadcast(op) && costs_.contains(operand)) cost += costs_.at(operand);
  }
  costs_[op->result()] = std::min(cost, kCheap + 1);
}

Fusion::Readers Fusion::find_readers(const Value* tile) const {
  Readers found;
  const auto add = [&](Op* reader, bool is_lane_for_lane) {
    found.is_lane_for_lane.try_emplace(reader, true).first->second &= is_lane_for_lane;
  };
  for (Op* user : uses_.of(tile)) {
    const bool is_lane_for_lane = reads_lane_for_lane(user, tile);
    found.is_broadcast |= is_broadcast(user);
    if (user->results.empty() || !is_fused(user->result())) {
      add(user, is_lane_for_lane);
      continue;
    }
    const Readers& further = readers_.at(user->result());
    found.is_broadcast |= further.is_broadcast;
    for (const auto& [reader, stays] : further.is_lane_for_lane)
      add(reader, is_lane_for_lane && stays);
  }
  return found;
}

bool Fusion::should_fuse(Op* op) const {
  if (std::ranges::any_of(uses_.of(op->result()), is_yielded_by_loop)) return false;
  const auto picks_from_it = [&](const Op* user) {
    return user->is(OpKind::Pick) && user->operand(0) == op->result();
  };
  if (std::ranges::any_of(uses_.of(op->result()), picks_from_it)) return false;
  if (is_access(op)) return !is_clobbered(op);
  // An arrange computes nothing: where its operand is costly, that is the tile to keep.
  if (op->is(OpKind::Arrange) || costs_.at(op->result()) <= kCheap) return true;
  const Readers& readers = readers_.at(op->result());
  return readers.is_lane_for_lane.size() == 1 && !readers.is_broadcast &&
         !is_in_deeper_loop(readers.is_lane_for_lane.begin()->first, op->parent);
}

// Whether the tensor may change before the last reader is done with it.
bool Fusion::is_clobbered(Op* load) const {
  size_t last = order_.at(load);
  for (const auto& reader : readers_.at(load->result()).is_lane_for_lane) {
    last = std::max(last, order_.at(load->parent->ancestor_of(reader.first)));
  }
  return std::any_of(load->position, load->parent->ops.end(), [&](const auto& op) {
    return order_.at(op.get()) <= last && may_change(op.get(), TensorOp(load->operand(0)));
  });
}

void Fusion::find_overwrites(ForOp loop) {
  for (size_t i = 0; i < loop.carried_count(); ++i) {
    const Value* next = loop.yielded(i);
    if (!next->type.is_tile() || !next->op || !next->op->blocks.empty()) continue;
    const auto is_done = [&](const auto& reader) {
      return reader.first == next->op ? reader.second
                                      : order_.at(reader.first) < order_.at(next->op);
    };
    if (std::ranges::all_of(find_readers(loop.carried(i)).is_lane_for_lane, is_done)) {
      overwrites_.try_emplace(next, loop.carried(i));
    }
  }
}

const Value* Fusion::overwrites(const Value* tile) const {
  const auto found = overwrites_.find(tile);
  return found == overwrites_.end() ? nullptr : found->second;
}

bool Fusion::rereads(const Op* op, const Value* loaded) const {
  const auto is_earlier = [&](const auto& reader) {
    return order_.at(reader.first) < order_.at(op);
  };
  return is_fused(loaded) &&
         std::ranges::count_if(readers_.at(loaded).is_lane_for_lane, is_earlier) == 1;
}

Ints Fusion::reads_of(const Value* tile) const {
  if (is_fused(tile)) return reads_.at(tile);
  Ints reads(tile->type.rank());
  if (!reads.empty()) reads.back() = tile->type.elements();
  return reads;
}

void Fusion::count_reads(Op* op) {
  const Type& type = op->result()->type;
  Ints reads(type.rank());
  if (op->is(OpKind::Load)) {
    const BoxAccess box{op};
    for (int dim = 0; dim < type.rank(); ++dim) {
      if (box.tensor().is_contiguous(box.dims()[dim])) reads[dim] = type.elements();
    }
  }
  for (const Value* operand : op->operands) {
    if (!operand->type.is_tile()) continue;
    const Ints source = reads_of(operand);
    for (int dim = 0; dim < type.rank(); ++dim) {
      const int64_t from = op->is(OpKind::Arrange) ? op->attributes.ints("dims")[dim] : dim;
      if (from >= 0) reads[dim] = std::max(reads[dim], source[from]);
    }
  }
  reads_[op->result()] = reads;
}

int Fusion::fastest_dim(const Value* tile) const {
  const Ints reads = reads_of(tile);
  const auto merit = [&](int dim) { return tile->type.size(dim) > 1 ? reads[dim] : -1; };
  int best = 0;
  for (int dim = 1; dim < tile->type.rank(); ++dim) {
    if (merit(dim) >= merit(best)) best = dim;
  }
  return best;
}

}  // namespace tile::cpu
