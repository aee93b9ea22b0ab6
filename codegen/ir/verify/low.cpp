#include <algorithm>

#include "codegen/ir/verify/rules.h"

namespace tile::rules {
namespace {

// The op begins with %pointer, %index. `value` is what it reads or writes, and a mask may follow
// its first `operands`.
void check_memory(const Op& op, const Value* value, size_t operands) {
  require(op.operands.size() == operands || op.operands.size() == operands + 1,
          "wrong number of operands");
  require(op.operand(0)->type == Type::pointer(value->dtype()), "it needs a pointer of its dtype");
  const Value* index = op.operand(1);
  const bool scatters = op.is(OpKind::ReadEach, OpKind::WriteEach);
  require(scatters ? index->type == value->type.with(index->dtype()) && is_int(index->dtype())
                   : is_index(index),
          "bad index");
  require(
      op.operands.size() == operands || op.operands.back()->type == value->type.with(DType::Bool),
      "bad mask");
}

void check_lane(const Value* vector, const Value* scalar) {
  require(vector->type.is_tile() && scalar->type == Type::scalar(vector->dtype()),
          "it needs a vector and a scalar of one dtype");
}

void check_shuffle(const Op& op) {
  const Type& type = op.operand(0)->type;
  const Ints& lanes = op.attributes.ints("lanes");
  const auto exists = [&](int64_t lane) { return lane >= 0 && lane / 2 < type.size(0); };
  require(op.operand(1)->type == type && std::ranges::all_of(lanes, exists), "bad lanes");
  require(op.result()->type == Type::tile(type.dtype, {std::ssize(lanes)}), "wrong result type");
}

}  // namespace

void check_low_op(const Op& op) {
  switch (op.kind) {
    case OpKind::Array:
    case OpKind::Scratch:
      return require(op.result()->type.kind == TypeKind::Pointer, "it gives a pointer");
    case OpKind::Offset:
      require(op.result()->type == op.operand(0)->type, "the type changes");
      [[fallthrough]];
    case OpKind::Prefetch: return check_memory(op, op.operand(0), 2);
    case OpKind::Update:
      check_yields(op);
      require(op.body().arguments.size() == 1 && op.body().argument(0)->type == op.result()->type,
              "its block needs the old contents");
      [[fallthrough]];
    case OpKind::Read:
    case OpKind::ReadEach: return check_memory(op, op.result(), 2);
    case OpKind::Write:
    case OpKind::WriteEach: return check_memory(op, op.operand(2), 3);
    case OpKind::Call: return require(op.results.size() <= 1, "wrong number of results");
    case OpKind::Splat: return check_lane(op.result(), op.operand(0));
    case OpKind::Extract:
      check_lane(op.operand(0), op.result());
      return require(is_index(op.operand(1)), "bad lane");
    case OpKind::Insert:
      check_lane(op.operand(0), op.operand(2));
      return require(is_index(op.operand(1)) && op.result()->type == op.operand(0)->type,
                     "bad lane or result");
    case OpKind::Shuffle: return check_shuffle(op);
    default: return;
  }
}

}  // namespace tile::rules
