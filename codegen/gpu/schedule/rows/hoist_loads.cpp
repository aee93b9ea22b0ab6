// A thread waits for memory where it first uses what it loaded, and no compiler moves a later load
// above a barrier or a branch. So each load starts before the first wait that it does not need:
//
//   x = load; total = reduce(x); w = load      becomes      x = load; w = load; total = reduce(x)
//
// A small kernel then waits for memory once.
#include <algorithm>
#include <ranges>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/analysis/overlap.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/passes.h"

namespace tile {
namespace {

// Of each thread, for all the loads that move in a block, and for those that pass a reduction or a
// loop: more would leave room for fewer blocks. The small loads of a loop's trips may all pass.
constexpr int64_t kMostMovedRegisters = 48;
constexpr int64_t kMostHeldRegisters = 16;

bool is_read(const Op* op) { return op && op->is(OpKind::Load, OpKind::Gather); }
bool is_loaded(const Value* value) { return is_read(value->op); }

bool comes_from_memory(const Op* op) {
  return std::ranges::any_of(op->operands, [](const Value* operand) {
    return std::ranges::any_of(inputs_of(operand), is_loaded);
  });
}

// A check of what was loaded guards only accesses that depend on memory.
bool may_guard(const Op* op, const Op* load) {
  return op->is(OpKind::Assert) && (!comes_from_memory(op) || comes_from_memory(load));
}

bool must_precede(Op* op, Op* load) {
  if (op->is(OpKind::Assert) || !has_effect(op)) return false;
  if (op->is(OpKind::Store) && load->is(OpKind::Load) && are_apart({op}, {load}, Trips::Same))
    return false;
  return has_effect(op, kPinned) || !Effects(op).never_changes(TensorOp(load->operand(0)));
}

bool is_arithmetic(const Op* op) {
  return is_elementwise(op->kind) || op->is(OpKind::Constant, OpKind::Iota, OpKind::Arrange);
}

bool takes_long(const Op* op) {
  return !op->blocks.empty() || op->is(OpKind::Reduce, OpKind::Scan);
}

// Where a load can go: before `wait`, with the arithmetic and the checks that it needs.
struct Hoist {
  Op* wait = nullptr;
  std::vector<Op*> ops;  // The last first.
  bool is_held = false;  // It passes an op that takes long.
};

Hoist highest_place(Op* load, bool may_hold) {
  Hoist best;
  Hoist next{.ops = {load}};
  ValueSet needed(load->operands.begin(), load->operands.end());
  const auto is_needed = [&](const auto& result) { return needed.contains(result.get()); };
  for (auto at = load->position; at != load->parent->ops.begin();) {
    Op* op = (--at)->get();
    const bool gives = std::ranges::any_of(op->results, is_needed);
    if (gives && !is_arithmetic(op)) break;
    if (gives || may_guard(op, load)) {
      next.ops.push_back(op);
      needed.insert(op->operands.begin(), op->operands.end());
      continue;
    }
    next.is_held |= takes_long(op);
    if (must_precede(op, load) || (next.is_held && !may_hold)) break;
    next.wait = op;
    if (takes_long(op) || std::ranges::any_of(op->operands, is_loaded)) best = next;
  }
  return best;
}

void hoist_in(Block& block) {
  int64_t room = kMostMovedRegisters;
  int64_t room_to_hold = block.parent->is(OpKind::For) ? room : kMostHeldRegisters;
  for (Op* load : filtered(block.snapshot(), is_read)) {
    const Type& type = load->result()->type;
    const int64_t registers = ceil_div(registers_of(type) * bytes_of(type.dtype), 4);
    if (load->attributes.flag("early") || registers > room) continue;
    const Hoist hoist =
        highest_place(load, registers <= std::min(room_to_hold, kMostHeldRegisters));
    if (!hoist.wait) continue;
    for (Op* op : hoist.ops | std::views::reverse) op->move_before(hoist.wait);
    room -= registers;
    room_to_hold -= hoist.is_held ? registers : 0;
  }
}

}  // namespace

void hoist_loads(Function& function) {
  if (has_dots(*function.body)) return;
  for (const Op* op : find_all(*function.body, [](Op* each) { return !each->blocks.empty(); })) {
    for (const auto& block : op->blocks) hoist_in(*block);
  }
}

}  // namespace tile
