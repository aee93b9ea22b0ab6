#include "codegen/analysis/effects.h"

#include <algorithm>

namespace tile {
namespace {

std::vector<Op*> ops_where(const auto& accesses, const auto& holds) {
  std::vector<Op*> ops;
  for (const auto& access : accesses) {
    if (holds(access)) ops.push_back(access.op);
  }
  return ops;
}

}  // namespace

bool is_ordered_atomic(const Op* op) {
  return op->is(OpKind::Atomic) && op->attributes.has("order") &&
         op->attributes.text("order") != "relaxed";
}

Effects::Effects(const Block& block) {
  for (const auto& op : block.ops) add(op.get());
}

void Effects::add(Op* op) {
  for (const auto& block : op->blocks) {
    for (const auto& inner : block->ops) add(inner.get());
  }
  if (!is_access(op)) return;
  const TensorOp tensor(op->operand(0));
  accesses_.push_back({op, tensor.pointer()->op, tensor.alias(), op->kind});
  has_ordered_atomic_ |= is_ordered_atomic(op);
}

bool Effects::uses(const Op* param, unsigned traits) const {
  return std::ranges::any_of(
      accesses_, [&](const Access& x) { return x.buffer == param && has_trait(x.kind, traits); });
}

std::vector<Op*> Effects::accesses(unsigned traits) const {
  return ops_where(accesses_, [&](const Access& x) { return has_trait(x.kind, traits); });
}

std::vector<Op*> Effects::accesses_to(TensorOp tensor, unsigned traits) const {
  const int64_t alias = tensor.alias();
  return ops_where(accesses_,
                   [&](const Access& x) { return x.alias == alias && has_trait(x.kind, traits); });
}

std::vector<Op*> Effects::atomics() const {
  return ops_where(accesses_, [](const Access& x) { return x.kind == OpKind::Atomic; });
}

bool Effects::overwrites(const Effects& other) const {
  return std::ranges::any_of(accesses_, [&](const Access& x) {
    return has_trait(x.kind, kWrites) && contains(other.accesses_, x.alias, &Access::alias);
  });
}

}  // namespace tile
