#include <utility>

#include "codegen/ir/rewrite.h"
#include "codegen/passes/passes.h"

namespace tile {
namespace {

// The operands from this one on are computed on; those before it are not.
size_t first_computed_operand(const Op& op) {
  const size_t none = op.operands.size();
  switch (op.kind) {
    case OpKind::Select:
    case OpKind::Bitcast: return none;
    case OpKind::Cast:
      return op.operand(0)->dtype() == DType::F32 || op.result()->dtype() == DType::F32 ? none : 0;
    case OpKind::Reduce: return 0;
    case OpKind::Dot: return 2;
    default: return is_elementwise(op.kind) ? 0 : none;
  }
}

void widen(Op* op, ValueMap& rounded) {
  op->operands = rounded(op->operands);
  const size_t first = first_computed_operand(*op);
  if (first == op->operands.size()) return;
  Builder before = Builder::before(op);
  for (size_t i = first; i < op->operands.size(); ++i) {
    Value*& operand = op->operands[i];
    if (is_narrow_float(operand->dtype())) operand = before.cast(operand, DType::F32);
  }
  Value* result = op->result();
  const DType dtype = result->dtype();
  if (!is_narrow_float(dtype)) return;
  result->type.dtype = DType::F32;
  Value* narrow = Builder::after(op).cast(result, dtype);
  narrow->name = std::exchange(result->name, {});
  rounded.set(result, narrow);
}

}  // namespace

void widen_arithmetic(Function& function) {
  ValueMap rounded;
  // A walk does not visit the casts that are added.
  walk(*function.body, [&](Op* op) { widen(op, rounded); });
}

}  // namespace tile
