#include "codegen/analysis/buffers.h"

#include "codegen/analysis/effects.h"

namespace tile {

BufferUses::BufferUses(const Program& program) {
  const auto writes = mapped(program.kernels, [](const Function& kernel) {
    const Effects effects(*kernel.body);
    return mapped(kernel.params(), [&](const Op* param) { return effects.writes(param); });
  });
  walk(*program.body, [&](const Op* op) {
    if (op->is(OpKind::Operand) && !op->operands.empty()) {
      note(op->operand(0), op->attributes.flag("written"));
    } else if (op->is(OpKind::Launch)) {
      const std::vector<bool>& written = writes.at(op->attributes.integer("kernel"));
      for (size_t i = 0; i < written.size(); ++i) note(op->operand(i), written[i]);
    }
  });
}

void BufferUses::note(Value* operand, bool writes) {
  if (!is_tensor(operand)) return;
  const Strided tensor{operand};
  if (writes) written_.insert(tensor.buffer());
  if (!tensor.is_detached()) differentiated_.insert(tensor.buffer());
}

}  // namespace tile
