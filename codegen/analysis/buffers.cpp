#include "codegen/analysis/buffers.h"

#include "codegen/analysis/effects.h"

namespace tile {

BufferUses::BufferUses(const Program& program) {
  walk(*program.body, [&](const Op* op) {
    if (op->is(OpKind::Operand) && !op->operands.empty()) {
      note(op->operand(0), op->attributes.flag("written"));
    } else if (op->is(OpKind::Launch)) {
      const Function& kernel = program.kernel_of(op);
      const Effects effects(*kernel.body);
      const std::vector<Op*> params = kernel.params();
      for (size_t i = 0; i < params.size(); ++i) note(op->operand(i), effects.writes(params[i]));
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
