#include "codegen/gradient/reverse/activity.h"

#include "codegen/analysis/accumulation.h"
#include "codegen/ir/program.h"

namespace tile::gradient {
namespace {

using enum OpKind;

ValueSet frozen_rises(const Function& function) {
  ValueSet found;
  for (Op* loop : find_all(*function.body, For)) {
    if (!loop->attributes.flag("frozen")) continue;
    const auto carried = accumulators_of({loop}).value();
    for (size_t i = 0; i < carried.size(); ++i) {
      for (const auto& rise : carried[i].rises) found.insert({rise.op->result(), loop->result(i)});
    }
  }
  return found;
}

}  // namespace

const Value* tracked_buffer(Value* host) {
  if (!host || !is_tensor(host)) return nullptr;
  const Strided tensor{host};
  const bool is_own_dtype = &tensor.dtype() == &Strided{tensor.buffer()}.dtype();
  return is_float(host->dtype()) && is_own_dtype && !tensor.is_detached() ? tensor.buffer()
                                                                          : nullptr;
}

const Value* tracked_buffer(const Kernel& kernel, const Op* op) {
  return kernel.accesses(op, Binding::Forward)
             ? tracked_buffer(kernel.binding_of(op->operand(0)).host)
             : nullptr;
}

ValueSet active_values(const Kernel& kernel, ValueSet& buffers) {
  const ValueSet frozen = frozen_rises(kernel.function);
  ValueSet active;
  const auto any_active = [&](const Values& values) {
    return std::ranges::any_of(values, [&](const Value* x) { return active.contains(x); });
  };
  const auto follow = [&](const Value* value) {
    if (is_float(value->dtype()) && !frozen.contains(value) && any_active(direct_sources(value)))
      active.insert(value);
  };
  const auto visit = [&](const Op* op) {
    if (const Value* buffer = tracked_buffer(kernel, op)) {
      if (has_trait(op->kind, kWrites) && active.contains(op->operand(1))) buffers.insert(buffer);
      if (!op->results.empty() && buffers.contains(buffer)) active.insert(op->result());
    }
    if (is_access(op) || op->is(Bitcast) ||
        (op->is(Composite) && op->attributes.text("name") == "detach"))
      return;
    for (const auto& block : op->blocks) {
      for (const auto& argument : block->arguments) follow(argument.get());
    }
    for (const auto& result : op->results) follow(result.get());
  };
  for (size_t before = SIZE_MAX; before != active.size() + buffers.size();) {
    before = active.size() + buffers.size();
    walk(*kernel.function.body, visit);
  }
  return active;
}

}  // namespace tile::gradient
