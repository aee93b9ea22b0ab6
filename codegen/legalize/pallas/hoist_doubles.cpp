#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/ir/builder.h"
#include "codegen/ir/scalar_program.h"
#include "codegen/legalize/pallas/passes.h"

namespace tile::pallas {
namespace {

void hoist(Op* op, Op* grid) {
  if (!op->is_within(grid)) return;
  for (const Value* operand : op->operands) hoist(operand->op, grid);
  op->move_before(grid);
}

}  // namespace

void hoist_doubles(Function& function) {
  Op* grid = grid_of(function);
  const auto is_double = [](const Value* value) { return value->dtype() == DType::F64; };
  const std::vector<Op*> found = find_all(grid->body(), [&](const Op* op) {
    return is_elementwise(op->kind) && is_host_scalar(op->result()) &&
           (is_double(op->result()) || std::ranges::any_of(op->operands, is_double));
  });
  for (Op* op : found) hoist(op, grid);
  Builder top = Builder::at_start(grid->body());
  for (Op* op : function.body->snapshot()) {
    if (!op->is(OpKind::Assert)) continue;
    top.location = op->location;
    top.create(OpKind::Assert, op->operands, {}, op->attributes);
    op->erase();
  }
}

}  // namespace tile::pallas
