#include "codegen/gradient/sums/tile_rows.h"

#include "codegen/analysis/axes.h"
#include "codegen/analysis/effects.h"
#include "codegen/analysis/integers.h"
#include "codegen/ir/rewrite.h"

namespace tile::gradient {
namespace {

using enum OpKind;

// A shorter row gains nothing from being cut.
constexpr int64_t kLongRow = 2048;

// The length that each box has along the axis, if no op ties its lanes together; else null.
Value* common_length(const Function& function, int64_t axis) {
  Value* length = nullptr;
  const auto has_it = [&](const Value* x) { return dim_with(x->type, axis) >= 0; };
  const auto has_length = [&](Value* count) {
    if (!length) length = count;
    return is_uniform(count) && are_equal(count, length);
  };
  const auto ties_lanes = [&](Op* op) {
    const Values results = op->result_values();
    if (std::ranges::any_of(results, [&](const Value* x) {
          return std::ranges::count(x->type.shape, axis, &Dim::axis) > 1;
        }))
      return true;
    if (std::ranges::none_of(op->operands, has_it) && std::ranges::none_of(results, has_it))
      return has_trait(op->kind, kWrites);
    if (is_box_access(op))
      return !has_length(BoxAccess{op}.count(dim_with(BoxAccess{op}.value()->type, axis)));
    if (op->is(Mask))
      return dim_with(op->result()->type, axis) == op->attributes.integer("dim") &&
             !has_length(op->operand(1));
    if (op->is(Reduce, Arrange)) return !has_it(op->result());
    return !is_elementwise(op->kind) && !op->is(Constant, Iota, Gather, If, Yield);
  };
  return has_op(*function.body, ties_lanes) ? nullptr : length;
}

void tile_row(Kernel& kernel, int64_t axis, Value* length) {
  Op* innermost = grid_loops(kernel.function).back();
  const Ops ops = innermost->body().snapshot();
  Builder top = kernel.top();
  Builder outside = inside(innermost);
  Value* step = top.value(BlockSize, {}, length->type, {{"axis", axis}});
  const ForOp loop{open_loop(outside, top.integer(0, length->dtype()), length, step,
                             {{"dealt", 1}, {"axis", axis}})};
  Value* count = [&] {
    Builder b = inside(loop.op);
    return live_lanes(b, loop);
  }();
  for (Op* op : ops) {
    if (!op->is(Yield)) op->move_before(loop.op->body().last());
  }
  walk(loop.op->body(), [&](Op* op) {
    Builder b = Builder::before(op);
    if (op->is(Iota) && dim_with(op->result()->type, axis) == 0) {
      Value* lanes = b.value(Iota, {}, op->result()->type);
      replace_uses(op->result(), b.add(lanes, b.cast(loop.index(), lanes->dtype())));
    } else if (op->is(Mask) &&
               dim_with(op->result()->type, axis) == op->attributes.integer("dim")) {
      op->operands[1] = count;
    } else if (const int64_t dim =
                   is_box_access(op) ? dim_with(BoxAccess{op}.value()->type, axis) : -1;
               dim >= 0) {
      const BoxAccess box{op};
      box.count(dim) = count;
      if (box.dims()[dim] < 0) return;
      Value*& origin = box.origin(box.dims()[dim]);
      origin = b.add(origin, b.cast(loop.index(), origin->dtype()));
    }
  });
  Attributes& facts = kernel.function.axes[axis].attributes;
  facts = {{"slot", 0}, {"hint", facts.integer("size")}};
}

}  // namespace

void tile_rows(Kernel& kernel) {
  const Effects effects(*kernel.function.body);
  const auto is_ordered = [&](const Op* op) {
    return op->is(Load, Gather) && effects.may_write(TensorOp(op->operand(0)));
  };
  if (has_op(*kernel.function.body, is_ordered)) return;
  const std::vector<int> groups = axis_groups(kernel.function);
  for (int64_t axis = 0; axis < std::ssize(groups); ++axis) {
    const Attributes& facts = kernel.function.axes[axis].attributes;
    if (!facts.flag("whole") || facts.integer("size") < kLongRow ||
        std::ranges::count(groups, groups[axis]) > 1)
      continue;
    if (Value* length = common_length(kernel.function, axis)) tile_row(kernel, axis, length);
  }
}

}  // namespace tile::gradient
