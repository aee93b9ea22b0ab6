#include "codegen/gradient/nest/kernel.h"

#include "codegen/ir/formula.h"
#include "codegen/ir/names.h"
#include "codegen/ir/rewrite.h"
#include "codegen/program/new_buffers.h"

namespace tile::gradient {

const Binding& Kernel::binding_of(const Value* value) const {
  const Op* param = value->defined_by(OpKind::Tensor) ? value->op->operand(0)->op : value->op;
  size_t place = 0;
  for (const auto& op : function.body->ops) {
    if (op.get() == param) break;
    place += op->is(OpKind::Param) ? 1 : 0;
  }
  return bindings.at(place);
}

Value* Kernel::add_param(Type type, Binding binding, Attributes facts) {
  bindings.push_back(binding);
  return top().value(OpKind::Param, {}, std::move(type), std::move(facts));
}

Value* Kernel::add_tensor(DType dtype, const Values& sizes, const Values& strides, Binding binding,
                          const std::string& name, int64_t alias) {
  Values operands{add_param(Type::pointer(dtype), binding, {{"alias", alias}})};
  operands.insert(operands.end(), sizes.begin(), sizes.end());
  operands.insert(operands.end(), strides.begin(), strides.end());
  Value* tensor = top().value(OpKind::Tensor, operands, Type::tensor(dtype));
  tensor->name = operands[0]->name = name;
  return tensor;
}

Value* Kernel::add_buffer(DType dtype, const Values& sizes, Binding binding,
                          const std::string& name) {
  constexpr int64_t kAligned = 16;
  Builder b = top();
  Values strides(sizes.size());
  Expr stride{&b, b.integer(1, DType::I64)};
  for (size_t dim = sizes.size(); dim-- > 0;) {
    strides[dim] = stride.value;
    stride = stride * Expr{&b, sizes[dim]};
    if (dim + 1 == sizes.size() && stride.known().value_or(kAligned) >= kAligned)
      stride = (stride + (kAligned - 1)) / kAligned * kAligned;
  }
  return add_tensor(dtype, sizes, strides, binding, name, unused_alias(*function.body));
}

Dim Kernel::add_axis(const std::string& name, int64_t hint) {
  Names names;
  for (const Axis& axis : function.axes) names.reserve(axis.name);
  function.axes.push_back({names.fresh(name), {{"slot", 0}, {"hint", std::max<int64_t>(hint, 1)}}});
  block_sizes.push_back(1);
  return Dim::of_axis(static_cast<int>(function.axes.size()) - 1);
}

int64_t Kernel::pin(int64_t axis) {
  Attributes& facts = function.axes.at(axis).attributes;
  for (const AttributeName name : std::initializer_list<AttributeName>{
           "slot", "min", "max", "power_of_two", "divides", "of", "times", "over"})
    facts.erase(name);
  facts.set("size", block_sizes[axis]);
  return block_sizes[axis];
}

int64_t Kernel::unused_number(Binding::Role role) const {
  int64_t number = first_unused;
  for (const Binding& each : bindings) {
    if (each.role == role) number = std::max(number, each.number + 1);
  }
  return number;
}

Kernel clone(const Kernel& kernel) {
  return {tile::clone(kernel.function), kernel.bindings, kernel.block_sizes, kernel.first_unused};
}

Values address_of(const Op* access) {
  const int first = access->is(OpKind::Load, OpKind::Gather) ? 1 : 2;
  return {access->operands.begin() + first, access->operands.end()};
}

Value* read_like(Builder& b, const Op* access, Value* tensor, const Values& address) {
  Values operands{tensor};
  operands.insert(operands.end(), address.begin(), address.end());
  const Type type = value_of_access(access)->type.with(tensor->dtype());
  if (!is_box_access(access)) return b.value(OpKind::Gather, operands, type);
  return b.value(OpKind::Load, operands, type, {{"dims", access->attributes.ints("dims")}});
}

Op* write_like(Builder& b, const Op* access, Value* tensor, const Values& address, Value* value) {
  Values operands{tensor, value};
  operands.insert(operands.end(), address.begin(), address.end());
  if (!is_box_access(access)) return b.create(OpKind::Scatter, operands);
  return b.create(OpKind::Store, operands, {}, {{"dims", access->attributes.ints("dims")}});
}

}  // namespace tile::gradient
