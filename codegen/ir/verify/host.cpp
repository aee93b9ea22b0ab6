#include <algorithm>

#include "codegen/ir/program.h"
#include "codegen/ir/verify/rules.h"

namespace tile::rules {
namespace {

bool is_host_number(const Value* value) {
  const DType dtype = value->dtype();
  return value->type.is_scalar() &&
         (dtype == DType::Bool || dtype == DType::I64 || dtype == DType::F64);
}

bool is_size(const Value* value) { return value->type == Type::scalar(DType::I64); }

void check_tensor(const Op& op, std::span<Value* const> geometry) {
  require(op.result()->type == Type::tensor(Strided{op.result()}.dtype().stored), "wrong type");
  require(geometry.size() % 2 == 0, "sizes and strides do not pair up");
  require(std::ranges::all_of(geometry, is_size), "a size or a stride is not an i64");
}

void check_operand(const Op& op) {
  const Attributes& given = op.attributes;
  const int constants = int{given.has("dtype")} + int{given.has("integer")} +
                        int{given.has("boolean")} + int{given.has("integers")};
  require(constants <= 1 && op.operands.size() <= 1, "it has several values");
  require(!given.has("dtype") || find_torch_dtype(given.text("dtype")), "unknown dtype");
  if (op.operands.empty()) return;
  require(is_tensor(op.operand(0)) ? constants == 0 : given.has("dtype"),
          "a number needs a dtype, and a tensor has its own");
}

}  // namespace

void check_host_op(const Op& op) {
  const Values results = op.result_values();
  switch (op.kind) {
    case OpKind::TensorArgument:
      require(results.size() > 1 && is_size(results[1]), "it gives no address");
      require(op.attributes.ints("hints").size() == results.size() - 1, "wrong number of hints");
      return check_tensor(op, std::span(results).subspan(2));
    case OpKind::NumberArgument: return require(is_host_number(results[0]), "wrong type");
    case OpKind::Guard:
      return require(
          op.operand(1)->defined_by(OpKind::Constant) && op.operand(0)->type == op.operand(1)->type,
          "it needs a number and a constant of its type");
    case OpKind::GuardApart:
      return require(std::ranges::all_of(op.operands, is_size) &&
                         op.operands.size() == 2 * op.attributes.ints("aliases").size() &&
                         op.operands.size() == 2 * op.attributes.ints("writable").size(),
                     "it needs two addresses, an alias number and a flag for each range");
    case OpKind::Allocate: return check_tensor(op, op.operands);
    case OpKind::View:
      require(op.operands.size() > 1 && is_size(op.operand(1)), "it has no offset");
      require(is_tensor(op.operand(0)) && !Strided{op.operand(0)}.is_view(), "it needs a buffer");
      return check_tensor(op, std::span(op.operands).subspan(2));
    case OpKind::Aten: return require(op.body().arguments.empty(), "its block has arguments");
    case OpKind::Operand: return check_operand(op);
    case OpKind::Return: return require(&op == op.parent->last(), "it is not the last op");
    default: return;
  }
}

void check_in_program(const Op& op) {
  require(op.is(OpKind::Operand) == (op.parent->parent != nullptr), "it stands in the wrong block");
  if (declaration_of(op.kind).level == Level::Host) return;
  const bool is_arithmetic = is_elementwise(op.kind) && !op.is(OpKind::Bitcast, OpKind::Composite);
  require(op.is(OpKind::Constant) || is_arithmetic, "the host cannot run it");
  require(is_host_number(op.result()), "the host has only bool, i64 and f64");
}

void check_launch(const Op& launch, const Function& kernel) {
  const auto suits = [](const Value* argument, const Op* param) {
    const Type& type = param->result()->type;
    if (param->attributes.flag("anywhere")) return !is_tensor(argument);
    if (type.kind == TypeKind::Pointer) return argument->type == Type::tensor(type.dtype);
    return !is_tensor(argument) && is_float(argument->dtype()) == is_float(type.dtype);
  };
  require(std::ranges::equal(launch.operands, kernel.params(), suits),
          "a launch does not suit its kernel's params");
}

}  // namespace tile::rules
