#include "codegen/ir/program.h"

#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// The sizes, then the strides.
Values geometry_of(const Op* op) {
  const Values all = op->is(OpKind::TensorArgument) ? op->result_values() : op->operands;
  return {all.begin() + (op->is(OpKind::Allocate) ? 0 : 2), all.end()};
}

}  // namespace

Generality Program::generality() const {
  return static_cast<Generality>(attributes.integer("generality", 0));
}

Values Program::arguments() const {
  Values found;
  for (const auto& op : body->ops) {
    if (!op->results.empty() && is_argument(op->result())) found.push_back(op->result());
  }
  return found;
}

Program clone(const Program& program) {
  Program copy = clone_host(program);
  for (const Function& kernel : program.kernels) copy.kernels.push_back(clone(kernel));
  return copy;
}

Program clone_host(const Program& program) {
  return {program.name, program.attributes, clone_body(*program.body)};
}

Value* Strided::buffer_address() const {
  return is_argument(buffer()) ? buffer()->op->result(1) : nullptr;
}

Values Strided::sizes() const {
  const Values both = geometry_of(value->op);
  return {both.begin(), both.begin() + std::ssize(both) / 2};
}

Values Strided::strides() const {
  const Values both = geometry_of(value->op);
  return {both.begin() + std::ssize(both) / 2, both.end()};
}

const TorchDType& Strided::dtype() const {
  const TorchDType* found = find_torch_dtype(value->op->attributes.text("dtype"));
  TILE_CHECK(found, "unknown dtype");
  return *found;
}

}  // namespace tile
