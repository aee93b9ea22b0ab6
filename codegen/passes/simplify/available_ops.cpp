#include "codegen/passes/simplify/available_ops.h"

#include <algorithm>

#include "codegen/ir/access.h"

namespace tile {
namespace {

bool is_tensor_read(const Op& op) { return op.is(OpKind::Load, OpKind::Gather); }

bool is_mergeable(const Op& op) {
  if (op.is(OpKind::Assert)) return true;
  if (op.results.empty() || !op.blocks.empty()) return false;
  // Awaits count the dots that have started.
  if (op.result()->type.kind == TypeKind::Pending) return false;
  // Once it has a place in shared memory, that place may be used for something else in between.
  if (op.is(OpKind::Stage) && op.attributes.has("offset")) return false;
  return is_tensor_read(op) || !has_effect(&op, kReads | kWrites | kPinned);
}

// It ignores the order of the operands.
size_t hash_of(const Op& op) {
  constexpr size_t kSpread = 0x9e3779b97f4a7c15;
  if (op.is(OpKind::Assert)) return std::hash<const Value*>()(op.operand(0));
  size_t hash = static_cast<size_t>(op.kind) * 31 + static_cast<size_t>(op.result()->dtype());
  for (const Value* operand : op.operands) {
    const size_t mixed = std::hash<const Value*>()(operand) * kSpread;
    hash += mixed ^ (mixed >> 29);
  }
  for (const auto& [name, value] : op.attributes.entries()) {
    if (const auto* whole = std::get_if<int64_t>(&value)) hash = hash * kSpread + *whole;
    if (const auto* real = std::get_if<double>(&value)) hash += std::hash<double>()(*real);
  }
  return hash;
}

bool are_equal(const Op& a, const Op& b) {
  if (a.kind != b.kind) return false;
  if (a.is(OpKind::Assert)) return a.operands == b.operands;  // Only the first can fail.
  if (a.attributes != b.attributes) return false;
  const auto same_type = [](const auto& x, const auto& y) { return x->type == y->type; };
  const bool swapped =
      has_trait(a.kind, kCommutes) && a.operand(0) == b.operand(1) && a.operand(1) == b.operand(0);
  return (swapped || a.operands == b.operands) &&
         std::ranges::equal(a.results, b.results, same_type);
}

bool can_stand_for(const Op& earlier, const Op& op) {
  const bool stays_in_its_block = op.is(OpKind::Stage, OpKind::Convert);
  return are_equal(earlier, op) && (!stays_in_its_block || earlier.parent == op.parent);
}

}  // namespace

void AvailableOps::note_writes(Op* op) {
  for (const auto& block : op->blocks) {
    for (const auto& inner : block->ops) note_writes(inner.get());
  }
  if (op->is(OpKind::Store, OpKind::Scatter)) {
    last_write_[TensorOp(op->operand(0)).alias()] = ++now_;
  } else if (has_trait(op->kind, kWrites) || op->is(OpKind::Barrier)) {
    // An atomic may be how this program learns that another has written any tensor.
    last_fence_ = ++now_;
  }
}

// Whether its block has ended, or the memory that it read may have changed.
bool AvailableOps::has_expired(const Entry& entry) {
  const Op& op = *entry.op;
  if (!contains(open_, op.parent)) return true;
  return is_tensor_read(op) &&
         entry.time <= std::max(last_fence_, last_write_[TensorOp(op.operand(0)).alias()]);
}

Op* AvailableOps::find_or_add(Op* op) {
  if (!is_mergeable(*op)) return nullptr;
  const size_t hash = hash_of(*op);
  for (auto [it, end] = entries_.equal_range(hash); it != end;) {
    const bool is_gone = has_expired(it->second);
    if (!is_gone && can_stand_for(*it->second.op, *op)) return it->second.op;
    it = is_gone ? entries_.erase(it) : std::next(it);
  }
  entries_.emplace(hash, Entry{op, ++now_});
  return nullptr;
}

}  // namespace tile
