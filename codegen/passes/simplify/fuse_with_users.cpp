#include <algorithm>

#include "codegen/ir/rewrite.h"
#include "codegen/passes/simplify/folds.h"

namespace tile {
namespace {

// add(dot(a, b, 0), c) becomes dot(a, b, c).
bool accumulate_in_dot(Op* add, const Uses& uses) {
  for (const size_t side : {1, 0}) {
    const Op* dot = add->operand(side)->defined_by(OpKind::Dot);
    Value* addend = add->operand(1 - side);
    if (!dot || dot->parent != add->parent || uses.only(dot->result()) != add ||
        constant_number(dot->operand(2)) != 0.0 || addend->type != dot->result()->type) {
      continue;
    }
    add->kind = OpKind::Dot;
    add->operands = {dot->operand(0), dot->operand(1), addend};
    add->attributes = dot->attributes;
    return true;
  }
  return false;
}

bool fills_with_zero(const Op& mask) { return fill_of(&mask) == Scalar{}; }

// A mask with zeros that `like` could share: one of `tile`, or of what it is cast or arranged from.
Op* find_mask(Value* tile, int64_t dim, const Op& like, const Uses& uses) {
  Op* step = tile->op;
  if (!step || !step->is(OpKind::Cast, OpKind::Arrange)) return nullptr;
  if (step->is(OpKind::Arrange)) dim = step->attributes.ints("dims")[dim];
  if (dim < 0) return nullptr;
  Value* source = step->operand(0);
  for (Op* user : uses.of(source)) {
    if (user->is(OpKind::Mask) && user->parent == like.parent && fills_with_zero(*user) &&
        user->operands == Values{source, like.operand(1)} &&
        user->attributes.integer("dim") == dim) {
      return user;
    }
  }
  return find_mask(source, dim, like, uses);
}

// Repeats the casts and arranges that lead to `tile`, from a copy of `mask`.
Value* rebuild_from(Builder& builder, const Op& mask, Value* tile) {
  if (tile == mask.operand(0)) {
    return builder.value(OpKind::Mask, mask.operands, tile->type, mask.attributes);
  }
  const Op* step = tile->op;
  return builder.value(step->kind, {rebuild_from(builder, mask, step->operand(0))}, tile->type,
                       step->attributes);
}

// mask(cast(x)) becomes cast(mask(x)) where x is masked anyway. Merging the two masks comes later.
bool share_mask(Op* mask, const Uses& uses) {
  if (!fills_with_zero(*mask)) return false;
  const Op* step = mask->operand(0)->op;
  const Op* other = find_mask(mask->operand(0), mask->attributes.integer("dim"), *mask, uses);
  if (!other) return false;
  Builder builder = Builder::before(mask);
  mask->operands = {rebuild_from(builder, *other, step->operand(0))};
  mask->kind = step->kind;
  mask->attributes = step->attributes;
  return true;
}

}  // namespace

bool fuse_with_users(Block& body) {
  const auto is_dot = [](const Value* value) { return value->defined_by(OpKind::Dot); };
  const std::vector<Op*> candidates = find_all(body, [&](const Op* op) {
    return op->is(OpKind::Mask) ||
           (op->is(OpKind::Add) && std::ranges::any_of(op->operands, is_dot));
  });
  if (candidates.empty()) return false;
  const Uses uses(body);
  bool changed = false;
  for (Op* op : candidates) {
    changed |= op->is(OpKind::Mask) ? share_mask(op, uses) : accumulate_in_dot(op, uses);
  }
  return changed;
}

}  // namespace tile
