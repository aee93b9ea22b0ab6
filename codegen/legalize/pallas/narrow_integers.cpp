#include <algorithm>
#include <utility>

#include "codegen/analysis/axes.h"
#include "codegen/ir/rewrite.h"
#include "codegen/legalize/pallas/passes.h"

namespace tile::pallas {
namespace {

constexpr int64_t kBits = 32;
// In a tensor, the launcher puts this for each element that does not fit, and leaves those alone.
constexpr int64_t kUnfit = INT32_MIN;

void require_fit(Builder builder, Value* condition) {
  builder.create(OpKind::Assert, {condition}, {},
                 {{"message", "A TPU computes int64 in 32 bits, which cannot hold this value."},
                  {"unsupported", 1}});
}

// Wrapping moves a result by a multiple of 2^32, which is far more than f32's error near it.
Value* is_near(Builder& builder, Value* rough, Value* result) {
  Value* gap = builder.sub(rough, builder.cast(result, DType::F32));
  return builder.less(builder.apply(OpKind::Abs, {gap}), builder.real(0x1p30));
}

Value* is_near_its_float(Builder& builder, const Op& op) {
  Values floats;
  for (Value* operand : op.operands) floats.push_back(builder.cast(operand, DType::F32));
  Value* rough = builder.value(op.kind, floats, op.result()->type.with(DType::F32), op.attributes);
  return is_near(builder, rough, op.result());
}

// Of an op that gave an i64 and now gives an i32: whether both are the same. Null if they must be.
Value* fits(Builder& builder, const Op& op) {
  switch (op.kind) {
    case OpKind::Reduce: {
      const std::string& combine = op.attributes.text("combine");
      return combine == "add" || combine == "mul" ? is_near_its_float(builder, op) : nullptr;
    }
    case OpKind::Add:
    case OpKind::Sub:
    case OpKind::Mul:
    case OpKind::Neg:
    case OpKind::Abs: return is_near_its_float(builder, op);
    case OpKind::Div:
    case OpKind::FloorDiv: return builder.apply(OpKind::Ne, op.operand(0), INT32_MIN);
    case OpKind::Load: return builder.apply(OpKind::Ne, op.result(), kUnfit);
    case OpKind::Store: return builder.apply(OpKind::Ne, op.operand(1), kUnfit);
    case OpKind::Cast: {
      Value* from = op.operand(0);
      if (from->dtype() == DType::U32) return builder.less(builder.integer(-1), op.result());
      if (!is_float(from->dtype())) return nullptr;
      Value* size = builder.apply(OpKind::Abs, {from});
      return builder.apply(
          OpKind::Not, {builder.apply(OpKind::Le, {builder.real(0x1p31, from->dtype()), size})});
    }
    case OpKind::Dot: throw Unsupported("A TPU has no dot of int64.", op.location);
    default: return nullptr;
  }
}

void narrow_shift(Op* op) {
  Value* count = op->operand(1);
  op->operands[1] = Builder::before(op).apply(OpKind::Min, count, kBits - 1);
  if (op->is(OpKind::Shr)) return;
  Builder after = Builder::after(op);
  // In floats, since `simplify` takes index arithmetic not to overflow.
  Value* factor = after.apply(OpKind::Exp2, {after.cast(count, DType::F32)});
  Value* rough = after.mul(after.cast(op->operand(0), DType::F32), factor);
  require_fit(after, is_near(after, rough, op->result()));
}

void narrow(Op* op) {
  if (op->is(OpKind::Constant) && !std::in_range<int32_t>(op->attributes.integer("value"))) {
    throw Unsupported(cat("A TPU computes int64 in 32 bits, which cannot hold ",
                          op->attributes.integer("value"), "."),
                      op->location);
  }
  // The launcher computes what stands before the grid, in Python's integers.
  if (!op->parent->parent) return;
  if (op->is(OpKind::Shl, OpKind::Shr)) return narrow_shift(op);
  Builder after = Builder::after(op);
  if (Value* condition = fits(after, *op)) require_fit(after, condition);
}

}  // namespace

void narrow_fills(Function& function) {
  for (Op* mask : find_all(*function.body, OpKind::Mask)) {
    if (mask->result()->dtype() != DType::I64) continue;
    const int64_t fill = mask->attributes.integer("fill");
    mask->attributes.set("fill", std::clamp<int64_t>(fill, INT32_MIN, INT32_MAX));
  }
}

void narrow_integers(Function& function) {
  const std::vector<Op*> wide = find_all(*function.body, [](const Op* op) {
    if (op->is(OpKind::Store)) return op->operand(1)->dtype() == DType::I64;
    return !op->results.empty() && op->result()->dtype() == DType::I64;
  });
  for_each_value(*function.body, [](Value* value) {
    if (value->dtype() == DType::I64) value->type.dtype = DType::I32;
  });
  for (Op* op : wide) narrow(op);
  for (Op* cast : find_all(*function.body, OpKind::Cast)) {
    if (cast->operand(0)->dtype() == cast->result()->dtype()) replace_op(cast, {cast->operand(0)});
  }
}

}  // namespace tile::pallas
