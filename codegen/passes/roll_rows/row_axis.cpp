#include "codegen/passes/roll_rows/row_axis.h"

#include <algorithm>
#include <unordered_set>

#include "codegen/analysis/axes.h"
#include "codegen/analysis/effects.h"
#include "codegen/analysis/integers.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// Whether a chunk of the store changes no element that another chunk of the load reads.
bool is_in_place(BoxAccess load, int load_dim, BoxAccess store, int store_dim) {
  const int64_t along = load.dims()[load_dim];
  return load.op->operand(0) == store.op->operand(0) && along >= 0 &&
         along == store.dims()[store_dim] && std::ranges::count(load.dims(), along) == 1 &&
         std::ranges::count(store.dims(), along) == 1 &&
         are_equal(load.origin(along), store.origin(along));
}

}  // namespace

RowAxis::RowAxis(const Function& function, int axis) : function_(function) {
  const std::vector<int> groups = axis_groups(function);
  for (int other = 0; other < std::ssize(groups); ++other) {
    if (groups[other] != groups.at(axis)) continue;
    members_.push_back(other);
    size_ = std::max(size_, function.axes[other].attributes.integer("size", 0));
  }
}

bool RowAxis::is_member(const Dim& dim) const { return contains(members_, dim.axis); }

int RowAxis::dim_of(const Value* value) const {
  for (int dim = 0; dim < value->type.rank(); ++dim) {
    if (is_member(value->type.shape[dim])) return dim;
  }
  return -1;
}

bool RowAxis::is_sink(const Op* op) const {
  if (is_access(op) && has_trait(op->kind, kWrites)) return is_row(op->operand(1));
  if (op->is(OpKind::Assert)) return is_row(op->operand(0));
  return op->is(OpKind::Reduce, OpKind::Dot, OpKind::Least) && is_row(op->operand(0)) &&
         !is_row(op->result());
}

std::vector<Op*> RowAxis::reads_behind(const Op* op) const {
  std::vector<Op*> reads;
  std::unordered_set<const Value*> seen;
  for (Values pending = op->operands; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    if (!is_row(value) || !seen.insert(value).second) continue;
    if (is_access(value->op)) reads.push_back(value->op);
    pending.insert(pending.end(), value->op->operands.begin(), value->op->operands.end());
  }
  return reads;
}

bool RowAxis::works_by_chunks(const Op* op) const {
  const auto row = [&](const Value* value) { return is_row(value); };
  const Values results = op->result_values();
  const bool makes_row = std::ranges::any_of(results, row);
  if (!makes_row && std::ranges::none_of(op->operands, row)) return true;
  const auto member = [&](const Dim& dim) { return is_member(dim); };
  if (makes_row && std::ranges::count_if(results[0]->type.shape, member) > 1) return false;
  switch (op->kind) {
    case OpKind::Atomic: return Uses(*op->parent).of(op->result()).empty();
    case OpKind::Arrange: return makes_row;
    case OpKind::Pick: return !is_row(op->operand(0));
    case OpKind::Least: return dim_of(results[0]) != op->attributes.integer("dim");
    case OpKind::Assert:
    case OpKind::Constant:
    case OpKind::Iota:
    case OpKind::Mask:
    case OpKind::Reduce:
    case OpKind::Dot:
    case OpKind::Load:
    case OpKind::Store:
    case OpKind::Gather:
    case OpKind::Scatter: return true;
    default: return is_elementwise(op->kind);
  }
}

bool RowAxis::can_read_again(Op* read, Op* sink) const {
  const TensorOp tensor(read->operand(0));
  Op* last = read->parent->ancestor_of(sink);
  for (auto between = read->position; between != last->position; ++between) {
    if (Effects(between->get()).may_write(tensor)) return false;
  }
  if (!Effects(last).may_write(tensor)) return true;
  return read->is(OpKind::Load) && last->is(OpKind::Store) &&
         is_in_place({read}, dim_of(read->result()), {sink}, dim_of(sink->operand(1)));
}

bool RowAxis::can_roll() const {
  const auto is_tiled = [&](int axis) { return !function_.axes[axis].attributes.has("size"); };
  const auto prevents = [&](Op* op) { return !works_by_chunks(op); };
  if (std::ranges::any_of(members_, is_tiled) || has_op(*function_.body, prevents)) return false;
  return !has_op(*function_.body, [&](Op* op) {
    const auto repeats = [&](Op* read) { return can_read_again(read, op); };
    return is_sink(op) && !std::ranges::all_of(reads_behind(op), repeats);
  });
}

}  // namespace tile
