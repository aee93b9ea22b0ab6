// Only a box with no mask gets wide accesses and TMA copies. So a mask that cuts dimensions short,
// such as `rows.index < end`, becomes the box's counts. And an atomic add whose addresses form a
// box, and whose old contents nobody reads, becomes a `store` that {adds}. With any other
// addresses it still adds vectors.
#include "codegen/analysis/effects.h"
#include "codegen/gpu/passes.h"
#include "codegen/gpu/schedule/memory/box_indices.h"
#include "codegen/gpu/schedule/memory/box_masks.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

void count_instead_of_mask(BoxAccess box) {
  Builder builder = Builder::before(box.op);
  Values operands = box.op->operands;
  const Values counts(operands.end() - 1 - box.rank(), operands.end() - 1);
  operands.resize(box.first_count());
  if (append_counts(builder, operands, box.value()->type, counts, box.mask()))
    box.op->operands = operands;
}

void store_instead_of_atomic(IndexedAccess access) {
  std::optional<BoxStart> start = as_box(access);
  if (!start) return;
  auto& [operands, dims] = *start;
  const Type& type = access.value()->type;
  Builder builder = Builder::before(access.op);
  if (!append_counts(builder, operands, type, Values(type.rank()), access.mask())) return;
  builder.create(OpKind::Store, operands, {}, {{"dims", dims}, {"adds", int64_t{1}}});
  access.op->erase();
}

}  // namespace

void find_boxes(Function& function, const Target& target) {
  walk(*function.body, [](Op* op) {
    if (is_box_access(op) && BoxAccess{op}.is_masked_by_lane()) count_instead_of_mask({op});
  });
  const Uses uses(*function.body);
  for (Op* op : find_all(*function.body, OpKind::Atomic)) {
    const Type& type = op->result()->type;
    if (target.has_tma && op->attributes.text("combine") == "add" && !is_ordered_atomic(op) &&
        type.is_tile() && is_float(type.dtype) && contains(Ints{2, 4}, bytes_of(type.dtype)) &&
        uses.of(op->result()).empty()) {
      op->attributes.set("adds", 1);
      if (type.dtype == DType::F32) store_instead_of_atomic({op});
    }
  }
  remove_dead_code(*function.body);
}

}  // namespace tile
