#include "codegen/analysis/ragged_grid.h"

#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/analysis/integers.h"
#include "codegen/analysis/trip_counts.h"
#include "codegen/ir/formula.h"

namespace tile {
namespace {

using enum OpKind;

// The index i of the grid, if the branch tests `a * i + b < limit` for some a > 0 and loaded limit,
// and does nothing otherwise.
const Value* guarded_index(const Op* branch) {
  const Op* test = branch->operand(0)->op;
  if (!test || !test->is(Lt, Le) || !is_index_dtype(test->operand(0)->dtype()) ||
      has_op(branch->body(1), [](Op* op) { return has_effect(op); })) {
    return nullptr;
  }
  const Affine left = Affine::of(test->operand(0));
  const ValueSet limit = inputs_of(test->operand(1));
  const auto is_loaded = [](const Value* value) { return value->defined_by(Load) != nullptr; };
  if (left.terms.size() != 1 || std::ranges::none_of(limit, is_loaded)) return nullptr;
  const auto [index, factor] = left.terms[0];
  return index->owner == branch->parent && factor > 0 && !limit.contains(index) ? index : nullptr;
}

// Whether the op, or one inside it, passes the test.
bool is_or_has(Op* op, const OpTest& test) {
  return test(op) ||
         std::ranges::any_of(op->blocks, [&](const auto& block) { return has_op(*block, test); });
}

bool does_more_than_check_bounds(Op* op) {
  return op->blocks.empty() && has_effect(op) && !op->attributes.flag("bounds");
}

}  // namespace

Value* RaggedGrid::count(Builder& builder, ValueMap& map) const {
  for (const Op* op : counting) clone(builder, op, map);
  if (control->is(For)) {
    const Values bounds = map(control->operands);
    return builder.cast(trip_count(builder, bounds[0], bounds[1], bounds[2]), DType::I32);
  }
  const Op* test = control->operand(0)->op;
  const Affine left = Affine::of(test->operand(0));
  const auto wide = [&](Value* value) { return builder.cast(value, DType::I64); };
  Value* first = builder.integer(left.constant - int64_t{test->is(Le)}, DType::I64);
  Value* step = builder.integer(left.terms[0].second, DType::I64);
  // The limit may be as large as its dtype allows.
  Value* end = builder.add(first, builder.mul(wide(control->parent->parent->operand(dim)), step));
  Value* limit = builder.min(wide(map(test->operand(1))), end);
  return builder.cast(trip_count(builder, first, limit, step), DType::I32);
}

std::optional<RaggedGrid> ragged_grid(const Function& function, Op* control) {
  const Block& program = grid_of(function)->body();
  if (control->parent != &program || !control->is(For, If) || !control->results.empty())
    return std::nullopt;
  RaggedGrid ragged{control, std::ssize(program.arguments)};
  std::vector<const Value*> needed(control->operands.begin(), control->operands.end());
  if (control->is(If)) {
    const Value* index = guarded_index(control);
    if (!index) return std::nullopt;
    ragged.dim = index->index();
    needed = {control->operand(0)->op->operand(1)};
  }
  // The user's own assertions hold for idle programs too.
  const std::vector<Op*> ops = program.snapshot();
  const auto position = std::ranges::find(ops, control);
  for (auto op = ops.begin(); op != ops.end(); ++op) {
    if (op == position || !is_or_has(*op, does_more_than_check_bounds)) continue;
    if (!(*op)->is(Assert) || op > position) return std::nullopt;
    needed.push_back((*op)->operand(0));
  }
  const auto sources = [](const Value* value) {
    return value->op ? all_operands(value->op) : Values{};
  };
  ValueSet inputs = walk_back(needed, sources);
  const auto is_inner = [&](const Value* value) {
    return value->owner == &program && !inputs.contains(value);
  };
  for (int64_t dim = 0; dim < std::ssize(program.arguments); ++dim) {
    if (inputs.contains(program.argument(dim))) ragged.outer.push_back(dim);
  }
  const auto is_input = [&](const Op* op) {
    return std::ranges::any_of(op->result_values(), [&](Value* x) { return inputs.contains(x); });
  };
  const Effects effects(program);
  const auto cannot_count = [&](Op* op) {
    return op->is(For) || (!op->results.empty() && !op->result()->type.is_scalar()) ||
           (is_access(op) && !effects.never_changes(TensorOp(op->operand(0))));
  };
  bool precedes_load = false;
  for (auto each = position; each != ops.begin();) {
    Op* op = *--each;
    if (op->is(Assert) && (precedes_load || !op->attributes.flag("bounds"))) {
      ValueSet own = walk_back({op->operand(0)}, sources);
      if (std::ranges::any_of(own, is_inner)) return std::nullopt;
      inputs.merge(own);
    } else if (!is_input(op)) {
      continue;
    } else if (is_or_has(op, cannot_count)) {
      return std::nullopt;
    }
    precedes_load |= has_effect(op, kReads);
    ragged.counting.insert(ragged.counting.begin(), op);
  }
  return contains(ragged.outer, ragged.dim) ? std::nullopt : std::optional(ragged);
}

}  // namespace tile
