#include "codegen/ir/scalar_program.h"

#include <algorithm>
#include <unordered_set>

#include "codegen/ir/post_order.h"

namespace tile {
namespace {

// Equal steps share a slot, unless they lie far apart in a program over long lists.
ScalarProgram::Slot intern(std::vector<ScalarProgram::Step>& steps,
                           const ScalarProgram::Step& step) {
  constexpr int64_t kMostSearched = 512;
  const auto first = steps.end() - std::min<int64_t>(std::ssize(steps), kMostSearched);
  const auto found = std::find(first, steps.end(), step);
  const auto slot = static_cast<ScalarProgram::Slot>(found - steps.begin());
  if (found == steps.end()) steps.push_back(step);
  return slot;
}

// `evaluate`, with no call for the steps that make up most of a launch's guards.
Scalar evaluate_step(const ScalarProgram::Step& step, Scalar a, Scalar b, Scalar c) {
  if (step.from == DType::I64 || step.from == DType::Bool) {
    const auto x = static_cast<uint64_t>(a.bits);
    const auto y = static_cast<uint64_t>(b.bits);
    const auto wrapped = [](uint64_t value) { return Scalar::of_int(static_cast<int64_t>(value)); };
    const bool is_wide = step.from == DType::I64;
    switch (step.kind) {
      case OpKind::Eq: return wrapped(a.bits == b.bits);
      case OpKind::Ne: return wrapped(a.bits != b.bits);
      case OpKind::Lt: return wrapped(a.bits < b.bits);
      case OpKind::Le: return wrapped(a.bits <= b.bits);
      case OpKind::And: return wrapped(x & y);
      case OpKind::Or: return wrapped(x | y);
      case OpKind::Add: return wrapped(is_wide ? x + y : x | y);
      case OpKind::Sub: return wrapped(is_wide ? x - y : x ^ y);
      case OpKind::Mul: return wrapped(x * y);
      default: break;
    }
  }
  return evaluate(step.kind, step.from, step.to, std::array{a, b, c});
}

}  // namespace

ScalarProgram::Slot ScalarProgram::input(int number, DType dtype) {
  return intern(steps, {OpKind::Param, dtype, dtype, {}, Scalar::of_int(number)});
}

ScalarProgram::Slot ScalarProgram::constant(Scalar value, DType dtype) {
  return intern(steps, {OpKind::Constant, dtype, dtype, {}, value});
}

ScalarProgram::Slot ScalarProgram::apply(OpKind kind, DType to, std::span<const Slot> operands) {
  Step step{kind, steps.at(operands.back()).to, to, {}, {}};
  step.operands.fill(operands.back());
  std::ranges::copy(operands, step.operands.begin());
  return intern(steps, step);
}

ScalarProgram::Slot ScalarProgram::add(const Value* value, std::span<Op* const> params) {
  TILE_CHECK(is_host_scalar(value), "the host cannot compute %", value->name);
  Slots slots;
  return add(value, slots, [&](const Value* param) {
    return static_cast<int>(std::ranges::find(params, param->op) - params.begin());
  });
}

ScalarProgram::Slot ScalarProgram::add(const Value* value, Slots& slots,
                                       const std::function<int(const Value*)>& number_of) {
  const auto add_step = [&](const Value* each) {
    const Op* op = each->op;
    const DType dtype = each->dtype();
    const auto operands = mapped(op->operands, [&](const Value* x) { return slots.at(x); });
    slots[each] = is_constant(each)  ? constant(value_of(op), dtype)
                  : operands.empty() ? input(number_of(each), dtype)
                                     : apply(op->kind, dtype, operands);
  };
  in_post_order(value, [&](const Value* each) { return slots.contains(each); }, add_step);
  return slots.at(value);
}

void ScalarProgram::run(std::span<const Scalar> inputs, std::span<Scalar> slots) const {
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    if (step.kind == OpKind::Param) {
      slots[i] = inputs[step.immediate.as_int()];
    } else if (step.kind == OpKind::Constant) {
      slots[i] = step.immediate;
    } else {
      const auto [a, b, c] = step.operands;
      slots[i] = evaluate_step(step, slots[a], slots[b], slots[c]);
    }
  }
}

bool is_host_scalar(const Value* value) {
  std::unordered_set<const Value*> seen;
  for (std::vector<const Value*> pending{value}; !pending.empty();) {
    const Value* next = pending.back();
    pending.pop_back();
    const Op* op = next->op;
    if (!op || !next->type.is_scalar() || op->is(OpKind::Bitcast)) return false;
    if (op->is(OpKind::Param, OpKind::Constant) || !seen.insert(next).second) continue;
    if (!is_elementwise(op->kind)) return false;
    pending.insert(pending.end(), op->operands.begin(), op->operands.end());
  }
  return true;
}

}  // namespace tile
