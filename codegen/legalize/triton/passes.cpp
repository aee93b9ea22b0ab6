#include "codegen/legalize/triton/passes.h"

#include <algorithm>

#include "codegen/ir/builder.h"

namespace tile {

void widen_float8_dots(Function& function, const Target& target) {
  for (Op* dot : find_all(*function.body, OpKind::Dot)) {
    const DType dtype = dot->operand(0)->dtype();
    if (!is_float8(dtype) || target.multiplies(dtype)) continue;
    Builder builder = Builder::before(dot);
    for (const size_t i : {0, 1}) {
      dot->operands[i] = builder.cast(builder.cast(dot->operand(i), DType::F32), DType::F16);
    }
  }
}

void hint_evictions(Function& function) {
  if (has_op(*function.body, OpKind::Dot)) return;
  std::vector<Op*> loads = find_all(*function.body, OpKind::Load);
  std::erase_if(loads, [](const Op* op) { return !op->parent->parent->is(OpKind::For); });
  for (auto first = loads.begin(); first != loads.end(); ++first) {
    const auto again = std::find_if(first + 1, loads.end(), [&](const Op* op) {
      return op->operand(0) == (*first)->operand(0) && op->parent != (*first)->parent;
    });
    if (again == loads.end()) continue;
    (*first)->attributes.set("eviction", std::string("evict_last"));
    (*again)->attributes.set("eviction", std::string("evict_first"));
  }
}

}  // namespace tile
