// The matrices of a batch need nothing of each other. Where a `:` axis holds more of them than fit
// in a block's registers, each gets a program of its own:
//
//   grid m:  out[:, m, :] = bmm(a[:, m, :], b[:, :, :])
//   grid m, h:  out[h, m, :] = a[h, m, :] @ b[h, :, :]
#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/gpu/passes.h"
#include "codegen/passes/roll_rows/chunk_loop.h"
#include "codegen/passes/share_loops/parts.h"

namespace tile {
namespace {

// A side that the config decides should be free to reach this.
constexpr int64_t kUsualSide = 64;
constexpr int64_t kMostSums = 128 * 128;

int64_t usual_elements(const Function& function, const Value* tile) {
  int64_t elements = 1;
  for (const Dim& dim : tile->type.shape)
    elements *=
        dim.is_axis() ? function.axes[dim.axis].attributes.integer("size", kUsualSide) : dim.size;
  return elements;
}

// Whether the op does for each lane of the axis what it would do for that lane alone, and nothing
// else that shows.
bool keeps_lanes_apart(Op* op, const RowAxis& axis, const Effects& effects) {
  const auto is_row = [&](const Value* value) { return axis.is_row(value); };
  if (op->is(OpKind::Grid, OpKind::For, OpKind::If, OpKind::Yield, OpKind::Assert)) return true;
  if (is_access(op) && has_trait(op->kind, kWrites)) {
    return op->is(OpKind::Store) && is_row(op->operand(1)) &&
           effects.accesses_to(TensorOp(op->operand(0))).size() == 1;
  }
  if (op->is(OpKind::Dot))
    return is_row(op->result()) && axis.dim_of(op->result()) < op->result()->type.rank() - 2 &&
           axis.works_by_chunks(op);
  return !op->is(OpKind::Print, OpKind::Asm) && axis.works_by_chunks(op) && !axis.is_sink(op);
}

}  // namespace

void spread_batches(Function& function) {
  const auto is_large = [&](const Op* op) {
    return is_dot(op) && op->result()->type.rank() > 2 &&
           usual_elements(function, op->result()) > kMostSums;
  };
  const Effects effects(*function.body);
  const auto is_fixed = [&](int member) { return function.axes[member].attributes.has("whole"); };
  for (int number = 0; number < std::ssize(function.axes); ++number) {
    if (!is_fixed(number) || !has_op(*function.body, is_large)) continue;
    const RowAxis axis(function, number);
    const auto prevents = [&](Op* op) { return !keeps_lanes_apart(op, axis, effects); };
    if (!std::ranges::all_of(axis.members(), is_fixed) || has_op(*function.body, prevents))
      continue;
    Op* grid = grid_of(function);
    Value* count = Builder::before(grid).integer(axis.size());
    keep_chunk(grid->body(), axis, extend_grid(grid, count, function.axes[number].name), 1);
    shorten(function, axis, 1);
  }
}

}  // namespace tile
