#pragma once

#include <functional>

#include "codegen/ir/ir.h"
#include "codegen/ir/scalar.h"

namespace tile {

// The operand that an integer op leaves unchanged or is decided by; else null.
Value* fold_identity(OpKind kind, const Values& operands);

// Inserts ops at a point. It folds constants and integer identities, and converts nothing.
class Builder {
 public:
  // At the end of the block.
  explicit Builder(Block& block, Location location = {})
      : location(location), block_(&block), point_(block.ops.end()) {}
  static Builder before(Op* op) { return {op, op->position}; }
  static Builder after(Op* op) { return {op, std::next(op->position)}; }
  static Builder after(const Value* value) {
    return value->op ? after(value->op) : at_start(*value->owner);
  }
  static Builder at_start(Block& block, Location location = {});

  Block& block() const { return *block_; }

  Op* insert(std::unique_ptr<Op> op);
  Op* create(OpKind kind, Values operands, const std::vector<Type>& results = {},
             Attributes attributes = {});
  // An op with one result.
  Value* value(OpKind kind, Values operands, Type type, Attributes attributes = {});

  Value* constant(Scalar value, Type type);
  // `number`, converted to the dtype.
  Value* integer(int64_t number, DType dtype = DType::I32);
  Value* real(double number, DType dtype = DType::F32);
  Value* boolean(bool truth) { return integer(truth ? 1 : 0, DType::Bool); }

  // An elementwise op other than a cast; the result's type follows from the operands.
  Value* apply(OpKind kind, Values operands);
  // The same, with a constant of the first operand's dtype.
  Value* apply(OpKind kind, Value* a, int64_t b) {
    return apply(kind, {a, integer(b, a->dtype())});
  }
  Value* cast(Value* operand, DType dtype);
  // A `div` or `rem` of a number that is not negative by one that is positive.
  Value* natural(OpKind kind, Value* a, Value* b);

  Value* add(Value* a, Value* b) { return apply(OpKind::Add, {a, b}); }
  Value* sub(Value* a, Value* b) { return apply(OpKind::Sub, {a, b}); }
  Value* mul(Value* a, Value* b) { return apply(OpKind::Mul, {a, b}); }
  Value* min(Value* a, Value* b) { return apply(OpKind::Min, {a, b}); }
  Value* max(Value* a, Value* b) { return apply(OpKind::Max, {a, b}); }
  Value* less(Value* a, Value* b) { return apply(OpKind::Lt, {a, b}); }
  Value* both(Value* a, Value* b) { return apply(OpKind::And, {a, b}); }
  Value* select(Value* test, Value* a, Value* b) { return apply(OpKind::Select, {test, a, b}); }
  Value* add(Value* a, int64_t b) { return apply(OpKind::Add, a, b); }
  Value* mul(Value* a, int64_t b) { return apply(OpKind::Mul, a, b); }

  // Result dimension i is dimension dims[i] of the operand, or is broadcast where that is -1.
  Value* arrange(Value* operand, const Ints& dims, Shape shape);
  Value* reduce(Value* tile, int64_t dim, OpKind combine);

  // The callbacks build a block and return what it yields.
  using LoopBody = std::function<Values(Builder&, Value* index, const Values& carried)>;
  using Branch = std::function<Values(Builder&)>;
  Op* loop(Value* begin, Value* end, Value* step, const Values& initial, const LoopBody& body);
  Op* branch(Value* condition, const Branch& then, const Branch& otherwise);
  // A branch with no results and no other side. A constant condition leaves no `if`.
  void when(Value* condition, const std::function<void(Builder&)>& then);

  Location location;

 private:
  Builder(Op* near, OpList::iterator point)
      : location(near->location), block_(near->parent), point_(point) {}

  Value* elementwise(OpKind kind, Values operands, DType dtype);

  Block* block_;
  OpList::iterator point_;
};

}  // namespace tile
