// Says why select_units left a dot to a slower unit than the target's best.
#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/warp_dots.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/notes.h"

namespace tile {
namespace {

// The unit hardly matters to a smaller dot.
constexpr int64_t kFewProducts = 1 << 15;

void note_plain_dot(Op* dot, const Target& target) {
  const DType input = dot->operand(0)->dtype();
  const std::string head = "this dot runs without the matrix units, since ";
  if (warps_take_inputs(dot, target)) {
    note_slow(dot, head + "its result, or a tile beside it, outgrows the registers",
              "lower the block sizes, and tile a long `:` with hl.tile");
  } else {
    note_slow(dot, cat(head, "they take no ", name_of(input)),
              input == DType::F32 ? "set dot_precision=\"tf32\", or cast its operands to bf16"
                                  : "cast its operands to bf16, f16 or int8");
  }
}

}  // namespace

void note_slow_dots(Function& function, const Target& target) {
  if (target.matrix_unit == MatrixUnit::None) return;
  for (Op* dot : find_all(*function.body, is_dot)) {
    const Type& result = dot->result()->type;
    if (result.elements() * dot->operand(0)->type.shape.back().size < kFewProducts) continue;
    if (dot->is(OpKind::Dot)) {
      note_plain_dot(dot, target);
    } else if (dot->is(OpKind::WarpDot) && target.has_wgmma &&
               result.shape.back().size > kMostWgmmaColumns) {
      note_slow(
          dot,
          cat("this dot runs without wgmma, since it has ", result.shape.back().size, " columns"),
          "tile its columns, or set reduction_loops for them");
    }
  }
}

}  // namespace tile
