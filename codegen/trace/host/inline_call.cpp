// A top-level loop under a host `for` is traced once, as a program whose arguments are its
// variables. Each trip then puts its own values in their place. So a trip costs a few host scalars,
// and the trips share one kernel.
#include "codegen/trace/host/tracer.h"

namespace tile::host {
namespace {

bool is_step(const Op& op) {
  return op.is(OpKind::Allocate, OpKind::View, OpKind::Aten, OpKind::Launch);
}

bool is_computed(const Op& op) { return is_elementwise(op.kind) || op.is(OpKind::Constant); }

// In the order of the results of an argument's op, but for a tensor itself.
Symbols numbers_of(const Operand& argument) {
  const auto* tensor = std::get_if<Tensor>(&argument);
  if (!tensor) return {std::get<Symbol>(argument)};
  Symbols numbers{tensor->address()};
  for (const Symbols& each : {tensor->shape(), tensor->stride()}) {
    numbers.insert(numbers.end(), each.begin(), each.end());
  }
  return numbers;
}

bool guards_hold(const Program& loop, std::unordered_map<const Value*, Scalar> hints) {
  for (const auto& op : loop.body->ops) {
    if (!is_computed(*op) && !op->is(OpKind::Guard)) continue;
    const auto operands = mapped(op->operands, [&](const Value* x) { return hints.at(x); });
    if (op->is(OpKind::Guard)) {
      if (operands[0] != operands[1]) return false;
    } else if (op->is(OpKind::Constant)) {
      hints[op->result()] = value_of(op.get());
    } else {
      hints[op->result()] =
          evaluate(op->kind, op->operands.back()->dtype(), op->result()->dtype(), operands);
    }
  }
  return true;
}

}  // namespace

int64_t HostTracer::add_kernel(const Program& loop) {
  TILE_CHECK(loop.kernels.size() == 1, "a loop has one kernel");
  program_.kernels.push_back(clone(loop.kernels[0]));
  return std::ssize(program_.kernels) - 1;
}

bool HostTracer::inline_call(const Program& loop, int64_t kernel,
                             const std::vector<Operand>& arguments) {
  const Values params = loop.arguments();
  const Values given = values_of(arguments);
  TILE_CHECK(params.size() == given.size(), "wrong number of arguments");
  ValueMap map;
  std::unordered_map<const Value*, Scalar> hints;
  for (size_t i = 0; i < params.size(); ++i) {
    map.set(params[i], given[i]);
    size_t place = is_tensor(params[i]) ? 1 : 0;
    for (const Symbol& number : numbers_of(arguments[i])) {
      const Value* param = params[i]->op->result(place++);
      map.set(param, number.value_in(builder_));
      hints[param] = number.hint();
    }
  }
  if (!guards_hold(loop, std::move(hints))) return false;

  for (const auto& op : loop.body->ops) {
    if (op->is(OpKind::Constant)) {
      map.set(op->result(), builder_.constant(value_of(op.get()), op->result()->dtype()));
    } else if (is_computed(*op)) {
      map.set(op->result(), builder_.apply(op->kind, op->result()->dtype(), map(op->operands)));
    } else if (op->is(OpKind::Guard)) {
      builder_.guard(map(op->operand(0)));
    } else if (is_step(*op)) {
      inline_step(*op, kernel, map);
    }
  }
  return true;
}

void HostTracer::inline_step(const Op& step, int64_t kernel, ValueMap& map) {
  Builder steps = builder_.steps();
  Op* made = clone(steps, &step, map);
  Attributes& attributes = made->attributes;
  if (step.is(OpKind::Launch)) {
    attributes.set("kernel", kernel);
  } else if (step.is(OpKind::Allocate)) {
    attributes = buffer_attributes(attributes.text("dtype"), attributes.text("device"),
                                   -1 - std::ssize(alias_numbers_));
  } else if (step.is(OpKind::View)) {
    // What was a buffer to the loop may be a view here.
    const Tensor base{{made->operand(0)}, &builder_};
    made->operands[0] = base.buffer();
    made->operands[1] = (base.start() + Symbol(builder_, made->operand(1))).value_in(builder_);
    if (base.is_detached()) attributes.set("detached", 1);
  }
}

}  // namespace tile::host
