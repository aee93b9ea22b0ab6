#include "codegen/program/launch_editor.h"

#include <algorithm>

#include "codegen/analysis/axes.h"
#include "codegen/ir/post_order.h"
#include "codegen/ir/rewrite.h"
#include "codegen/program/new_buffers.h"

namespace tile {

host::Symbol on_host(host::HostBuilder& host, const Value* integer, const Ints& block_sizes,
                     const std::function<Value*(const Op* param)>& argument) {
  const auto widened = [](const Value* value) {
    return value->dtype() == DType::Bool ? DType::Bool : DType::I64;
  };
  const auto as_type_of = [&](const Value* value, Value* number) {
    const DType dtype = widened(value);
    return number->dtype() == dtype ? number : host.apply(OpKind::Cast, dtype, {number});
  };
  ValueMap map;
  const auto translate = [&](const Value* value) {
    const Op* op = value->op;
    switch (op->kind) {
      case OpKind::Param: return as_type_of(value, argument(op));
      case OpKind::Constant: return host.constant(value_of(op), widened(value));
      case OpKind::BlockSize:
        return host.constant({block_sizes.at(op->attributes.integer("axis"))}, DType::I64);
      case OpKind::Cast: return as_type_of(value, map(op->operand(0)));
      default: return host.apply(op->kind, widened(value), map(op->operands));
    }
  };
  in_post_order(
      integer, [&](const Value* value) { return map.has(value); },
      [&](const Value* value) { map.set(value, translate(value)); });
  return {host, map(integer->op->result())};
}

host::Symbol LaunchEditor::on_host(const Op* launch, const Value* integer) {
  const Function& kernel = kernel_of(launch);
  const std::vector<Op*> params = kernel.params();
  return tile::on_host(host_, integer, block_sizes_of(kernel, config_of(launch)),
                       [&](const Op* param) {
                         return launch->operand(std::ranges::find(params, param) - params.begin());
                       });
}

Value* LaunchEditor::allocate(Op* launch, DType dtype, const host::Symbols& sizes,
                              const host::Symbols& strides) {
  Values geometry;
  for (const host::Symbols* list : {&sizes, &strides}) {
    for (const host::Symbol& each : *list) geometry.push_back(each.value_in(host_));
  }
  const auto tensor = std::ranges::find_if(launch->operands, is_tensor);
  TILE_CHECK(tensor != launch->operands.end(), "no tensor says where the launch runs");
  return Builder::before(launch).value(OpKind::Allocate, geometry, Type::tensor(dtype),
                                       {{"dtype", std::string(torch_name_of(dtype))},
                                        {"device", Strided{*tensor}.device()},
                                        {"alias", unused_alias(*program_.body)}});
}

Op* LaunchEditor::launch(Builder at, Function kernel, Config config, Values arguments) {
  Op* op = at.create(OpKind::Launch, std::move(arguments), {},
                     {{"kernel", std::ssize(program_.kernels)}});
  program_.kernels.push_back(std::move(kernel));
  configs_.push_back(std::move(config));
  return op;
}

}  // namespace tile
