#include "codegen/legalize/legalize.h"

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/cpu/lower/float_math.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

bool is_logic(OpKind kind) {
  return kind == OpKind::And || kind == OpKind::Or || kind == OpKind::Xor || kind == OpKind::Not;
}

bool is_arithmetic(const Op& op) {
  if (op.is(OpKind::Reduce)) return true;
  if (!is_elementwise(op.kind) || op.is(OpKind::Select, OpKind::Cast)) return false;
  return !op.is(OpKind::Bitcast) && !(is_logic(op.kind) && op.result()->dtype() == DType::Bool);
}

}  // namespace

void compute_in_i32(Function& function, const std::function<bool(DType)>& lacks_arithmetic) {
  const std::vector<Op*> narrow = find_all(*function.body, [&](const Op* op) {
    return is_arithmetic(*op) && lacks_arithmetic(op->operand(0)->dtype());
  });
  for (Op* op : narrow) {
    Builder builder = Builder::before(op);
    Values operands;
    for (Value* operand : op->operands) operands.push_back(builder.cast(operand, DType::I32));
    const Type& type = op->result()->type;
    const Type wide = has_trait(op->kind, kCompares) ? type : type.with(DType::I32);
    Value* result = builder.value(op->kind, operands, wide, op->attributes);
    if (op->is(OpKind::Reduce) && type.dtype == DType::Bool) {
      const std::string& combine = op->attributes.text("combine");
      const bool needs_all = combine == "and" || combine == "min" || combine == "mul";
      result->op->attributes.set("combine", needs_all ? "min" : "max");
    }
    replace_op(op, {builder.cast(result, type.dtype)});
  }
}

void approximate_functions(Function& function, std::initializer_list<OpKind> kinds) {
  for (const OpKind kind : kinds) {
    for (Op* op : find_all(*function.body, kind)) {
      if (op->result()->dtype() != DType::F32) continue;
      Builder builder = Builder::before(op);
      const std::optional<Expr> simple = cpu::approximate(kind, {&builder, op->operand(0)}, false);
      if (simple) replace_op(op, {simple->value});
    }
  }
}

void refuse_dtypes(const Block& block, std::string_view backend,
                   const std::function<bool(DType)>& is_missing) {
  walk(block, [&](const Op* op) {
    const bool only_passes = op->is(OpKind::Param, OpKind::Tensor);
    for (const Values& values : {op->operands, op->result_values()}) {
      for (const Value* value : values) {
        if (only_passes || !is_missing(value->dtype())) continue;
        throw Unsupported(cat("The backend ", backend, " has no ", name_of(value->dtype()), "."),
                          op->location);
      }
    }
  });
}

void refuse_overlaps(const Function& function, std::string_view backend) {
  const Effects effects(*function.body);
  for (const Op* access : effects.accesses()) {
    const TensorOp tensor(access->operand(0));
    if (tensor.pointer()->op->attributes.flag("anywhere")) {
      throw Unsupported(cat("The backend ", backend, " cannot reach a tensor by its address."),
                        access->location);
    }
    if (!has_trait(access->kind, kWrites)) continue;
    for (const Op* other : effects.accesses_to(tensor)) {
      if (other->operand(0) == access->operand(0)) continue;
      // Nothing can make a write come before a read that it needs.
      const bool comes_first = !has_trait(other->kind, kWrites) && !is_in_loop(other) &&
                               depends_on(access->operand(1), other->result());
      if (comes_first) continue;
      throw Unsupported(cat("The backend ", backend, " cannot write `", access->operand(0)->name,
                            "`, which may share memory with `", other->operand(0)->name, "`."),
                        access->location);
    }
  }
}

}  // namespace tile
