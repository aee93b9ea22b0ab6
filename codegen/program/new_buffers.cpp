#include "codegen/program/new_buffers.h"

#include <algorithm>

namespace tile {

int64_t unused_alias(const Block& body) {
  int64_t alias = 0;
  for (const auto& op : body.ops) alias = std::max(alias, op->attributes.integer("alias", 0) + 1);
  return alias;
}

Value* add_workspace_tensor(Builder& top, DType dtype, const Values& sizes, const Values& strides,
                            const std::string& name) {
  Values operands{top.value(OpKind::Param, {}, Type::pointer(dtype),
                            {{"alias", unused_alias(top.block())}, {"align", 16}})};
  operands.insert(operands.end(), sizes.begin(), sizes.end());
  operands.insert(operands.end(), strides.begin(), strides.end());
  Value* tensor = top.value(OpKind::Tensor, operands, Type::tensor(dtype), {{"wide", 1}});
  tensor->name = operands[0]->name = name;
  return tensor;
}

}  // namespace tile
