// Two analyses find the extents. Padding runs forwards, and says what dead lanes hold. Need runs
// backwards from the effects until nothing changes; users that disagree need every lane.
//
//   %v = load %x, 0, %n : f32[64]     padding: 0 from n on    need: n lanes
//   %w = mul %v, %v                   padding: 0 from n on    need: n lanes
//   %s = reduce %w {combine="add"}    0 changes no sum, so it folds n lanes
//
// With `exp` for `mul`, the padding would be 1, and all 64 lanes needed.
#include "codegen/cpu/lower/extents.h"

#include <algorithm>
#include <ranges>

#include "codegen/analysis/dependence.h"
#include "codegen/ir/access.h"

namespace tile::cpu {

Extents::Extents(const Function& function) {
  Integers integers;
  Padding padding(integers);
  std::vector<Op*> ops;
  walk(*function.body, [&](Op* op) {
    order_[op] = ops.size();
    ops.push_back(op);
    find_folded(op, padding);
  });
  do {
    changed_ = false;
    for (Op* op : std::views::reverse(ops)) propagate(op);
  } while (changed_);
}

Values Extents::of(const Value* tile) const {
  const auto found = needed_.find(tile);
  return found == needed_.end() ? Values(tile->type.rank()) : found->second;
}

void Extents::find_folded(const Op* op, Padding& padding) {
  if (op->is(OpKind::Reduce)) {
    folded_[op] = padding.start_of(op->operand(0), op->attributes.integer("dim"),
                                   identity_of(combine_of(op), op->result()->dtype()));
  } else if (op->is(OpKind::Dot)) {
    // Both sides must be 0, since 0 times infinity is not.
    const int last = op->result()->type.rank() - 1;
    Value* left = padding.start_of(op->operand(0), last, Scalar{});
    Value* right = padding.start_of(op->operand(1), last - 1, Scalar{});
    folded_[op] = is_same_count(left, right) ? left : nullptr;
  }
}

bool Extents::is_defined_before(const Value* value, Op* user) const {
  const Op* later = value->block()->ancestor_of(user);
  return later && (!value->op || order_.at(value->op) < order_.at(later));
}

// Whether the scalar is defined before `user`, or is plain arithmetic on what is.
bool Extents::is_available(const Value* scalar, Op* user) const {
  if (is_defined_before(scalar, user)) return true;
  const Op* op = scalar->op;
  const auto available = [&](const Value* operand) { return is_available(operand, user); };
  return op && (op->is(OpKind::Constant) || is_elementwise(op->kind)) &&
         std::ranges::all_of(op->operands, available);
}

void Extents::need(const Value* value, Values extents) {
  if (!value || !value->type.is_tile()) return;
  Op* definition = definer_of(value);
  const auto [entry, is_new] = needed_.try_emplace(value, extents);
  changed_ |= is_new;
  for (size_t dim = 0; dim < extents.size(); ++dim) {
    Value*& known = entry->second[dim];
    if (known && !(is_new ? is_available(known, definition) : is_same_count(known, extents[dim]))) {
      known = nullptr;
      changed_ = true;
    }
  }
}

void Extents::propagate(Op* op) {
  if (!op->blocks.empty()) return propagate_control(op);
  if (op->is(OpKind::Yield)) return;
  if (op->is(OpKind::Store)) {
    const BoxAccess box{op};
    Values counts;
    for (int dim = 0; dim < box.rank(); ++dim) counts.push_back(box.count(dim));
    need(box.value(), counts);
    need(box.mask(), counts);
  } else if (has_effect(op) || op->is(OpKind::Least)) {
    for (const Value* operand : op->operands) need(operand, Values(operand->type.rank()));
  } else if (!op->results.empty()) {
    const Value* result = op->result();
    if (!result->type.is_tile() || needed_.contains(result)) propagate_result(op, of(result));
  }
}

void Extents::propagate_result(Op* op, Values extents) {
  const auto with = [&](size_t dim, Value* extent) {
    Values changed = extents;
    changed[dim] = extent;
    return changed;
  };
  switch (op->kind) {
    case OpKind::Arrange: {
      const Ints& dims = op->attributes.ints("dims");
      Values source(op->operand(0)->type.rank());
      for (size_t i = 0; i < dims.size(); ++i) {
        if (dims[i] >= 0) source[dims[i]] = extents[i];
      }
      return need(op->operand(0), source);
    }
    case OpKind::Mask:
      return need(op->operand(0), with(op->attributes.integer("dim"), op->operand(1)));
    case OpKind::Pick:
      for (size_t i = 1; i < op->operands.size(); ++i) need(op->operand(i), extents);
      return need(op->operand(0), Values(op->operand(0)->type.rank()));
    case OpKind::Reduce:
      extents.insert(extents.begin() + op->attributes.integer("dim"), folded(op));
      return need(op->operand(0), extents);
    case OpKind::Dot:
      need(op->operand(0), with(extents.size() - 1, folded(op)));
      need(op->operand(1), with(extents.size() - 2, folded(op)));
      return need(op->operand(2), extents);
    default:
      const bool is_lanewise = is_elementwise(op->kind) || is_access(op);
      for (const Value* operand : op->operands) {
        need(operand, is_lanewise ? extents : Values(operand->type.rank()));
      }
  }
}

void Extents::propagate_control(Op* op) {
  for (size_t i = 0; i < op->results.size(); ++i) {
    const Value* result = op->result(i);
    if (op->is(OpKind::For) && needed_.contains(ForOp{op}.carried(i))) {
      need(result, of(ForOp{op}.carried(i)));
    }
    if (!needed_.contains(result)) continue;
    for (const auto& block : op->blocks) need(block->last()->operand(i), of(result));
    if (op->is(OpKind::For)) need(ForOp{op}.initial(i), of(result));
  }
}

}  // namespace tile::cpu
