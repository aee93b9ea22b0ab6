#include "codegen/analysis/dependence.h"

#include <algorithm>

namespace tile {

std::unordered_set<const Value*> inputs_of(const Value* value) {
  std::unordered_set<const Value*> seen;
  std::vector<const Value*> work{value};
  while (!work.empty()) {
    const Value* next = work.back();
    work.pop_back();
    if (!seen.insert(next).second) continue;
    if (next->op) {
      for (const Value* operand : all_operands(next->op)) work.push_back(operand);
    } else if (Op* owner = next->owner->parent; owner->is(OpKind::For) && next->index() > 0) {
      work.push_back(ForOp{owner}.initial(next->index() - 1));
      work.push_back(ForOp{owner}.yielded(next->index() - 1));
    }
  }
  return seen;
}

bool has_dots(const Block& block) {
  return std::ranges::any_of(block.ops, [](const auto& op) {
    return is_dot(op.get()) ||
           std::ranges::any_of(op->blocks, [](const auto& inner) { return has_dots(*inner); });
  });
}

bool comes_from_dot(const Value* value) {
  return std::ranges::any_of(inputs_of(value),
                             [](const Value* input) { return is_dot(input->op); });
}

bool is_transpose(const Op* op) {
  return op && op->is(OpKind::Arrange) &&
         op->operand(0)->type.rank() == op->result()->type.rank() &&
         std::ranges::count(op->attributes.ints("dims"), -1) == 0;
}

Values all_operands(const Op* op) {
  Values operands = op->operands;
  for (const auto& block : op->blocks) {
    walk(*block, [&](const Op* inner) {
      operands.insert(operands.end(), inner->operands.begin(), inner->operands.end());
    });
  }
  return operands;
}

Values deciding_values(const Op* op) {
  Values values;
  for (const Op* outer = op->parent->parent; outer; outer = outer->parent->parent) {
    const size_t count = outer->is(OpKind::For) ? ForOp::kBounds : outer->operands.size();
    values.insert(values.end(), outer->operands.begin(),
                  std::next(outer->operands.begin(), static_cast<int64_t>(count)));
  }
  return values;
}

Op* grid_of(const Function& function) {
  const std::vector<Op*> grids = find_all(*function.body, OpKind::Grid);
  TILE_CHECK(grids.size() == 1, "a function needs one grid");
  return grids[0];
}

}  // namespace tile
