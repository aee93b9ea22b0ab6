// Only the left operand of a wgmma can come from registers, and it has 64 rows at least. So
//
//   acc += x @ dequantise(w)     becomes     acc.T += dequantise(w.T) @ x.T
//
// The weights then come through a ring as they are stored, and are not written to shared memory
// again. And a few rows of `x` become a few columns, which need not be padded.
#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/warp_dots.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"
#include "codegen/passes/transpose_dot.h"

namespace tile {
namespace {

bool is_as_loaded(const Value* tile) {
  const Op* op = tile->op;
  if (op && (op->is(OpKind::Mask) || is_transpose(op))) return is_as_loaded(op->operand(0));
  return op && op->is(OpKind::Load, OpKind::Gather);
}

bool gains(const Op* dot) {
  const Value* right = dot->operand(1);
  const auto streams = [&](const Value* input) {
    return input->defined_by(OpKind::Load) && input->type.rank() > 1 &&
           input->block() == dot->parent;
  };
  return right->type.rank() == 2 && is_narrow_float(right->dtype()) &&
         bytes_of(right->dtype()) == 2 && is_in_loop(dot) && is_as_loaded(dot->operand(0)) &&
         !is_as_loaded(right) && !comes_from_dot(right) &&
         std::ranges::any_of(inputs_of(right), streams);
}

}  // namespace

void swap_operands(Function& function) {
  const std::vector<Op*> dots = find_all(*function.body, OpKind::Dot);
  // A sum that is stored in every trip would be turned back each time.
  const auto is_stored_beside = [&](const Op* dot) {
    return has_op(*dot->parent, [&](const Op* op) {
      return op->is(OpKind::Store) && depends_on(op->operand(1), dot->result());
    });
  };
  if (std::ranges::any_of(dots, is_stored_beside)) return;
  // The rows of a result that is reduced, or multiplied again, had better stay within warps.
  if (dots.empty() || !std::ranges::all_of(dots, gains) || works_on_rows_of_dots(function)) return;
  for (const Op* dot : dots) {
    if (!gains(dot)) continue;  // It went with another.
    for (Op* turned : transpose_dot(*function.body, dot)) {
      // An operand that also meets the result lane for lane has been transposed along with it.
      if (const Op* transpose = turned->operand(0)->defined_by(OpKind::Arrange))
        turned->operands[0] = compute_transposed(transpose->operand(0));
    }
  }
  remove_dead_code(*function.body);
}

}  // namespace tile
