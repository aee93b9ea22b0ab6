#include "codegen/analysis/dependence.h"

namespace tile {

ValueSet walk_back(std::vector<const Value*> values,
                   const std::function<Values(const Value*)>& sources) {
  ValueSet seen;
  while (!values.empty()) {
    const Value* next = values.back();
    values.pop_back();
    if (seen.insert(next).second) std::ranges::copy(sources(next), std::back_inserter(values));
  }
  return seen;
}

bool is_loop_index(const Value* value) {
  const Op* owner = definer_of(value);
  if (value->op || has_trait(owner->kind, kWhole)) return false;
  return !owner->is(OpKind::For) || value->index() == 0;
}

Values direct_sources(const Value* value) {
  if (is_loop_index(value)) return {};
  Op* op = definer_of(value);
  if (op->is(OpKind::For)) {
    const int variable = value->index() - (value->op ? 0 : 1);
    return {ForOp{op}.initial(variable), ForOp{op}.yielded(variable)};
  }
  Values sources = op->operands;
  for (const auto& side : op->blocks) {
    sources.push_back(side->last()->operand(value->index() % op->results.size()));
  }
  return sources;
}

ValueSet inputs_of(const Value* value) {
  return walk_back({value},
                   [](const Value* x) { return x->op ? all_operands(x->op) : direct_sources(x); });
}

bool are_alike(const Value* a, const Value* b, const OpTest& is_repeatable, int depth) {
  if (a == b) return true;
  Op* x = a->op;
  const Op* y = b->op;
  if (depth == 0 || !x || !y || x->kind != y->kind || a->type != b->type ||
      x->attributes != y->attributes || !x->blocks.empty() || x->results.size() > 1 ||
      has_effect(x) || (has_trait(x->kind, kReads) && !(is_repeatable && is_repeatable(x)))) {
    return false;
  }
  return std::ranges::equal(x->operands, y->operands, [&](const Value* p, const Value* q) {
    return are_alike(p, q, is_repeatable, depth - 1);
  });
}

bool comes_from_dot(const Value* value) {
  return std::ranges::any_of(inputs_of(value),
                             [](const Value* input) { return is_dot(input->op); });
}

bool is_transpose(const Op* op) {
  return op && op->is(OpKind::Arrange) &&
         op->operand(0)->type.rank() == op->result()->type.rank() &&
         !contains(op->attributes.ints("dims"), -1);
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

bool is_in_loop(const Op* op) {
  const Op* around = op->parent->parent;
  return around &&
         ((around->is(OpKind::For) && !around->attributes.flag("dealt")) || is_in_loop(around));
}

bool is_innermost_loop(const Op* op) {
  return op->is(OpKind::For) && !has_op(op->body(), OpKind::For);
}

Op* grid_of(const Function& function) {
  const std::vector<Op*> grids = find_all(*function.body, OpKind::Grid);
  TILE_CHECK(grids.size() == 1, "a function needs one grid");
  return grids[0];
}

}  // namespace tile
