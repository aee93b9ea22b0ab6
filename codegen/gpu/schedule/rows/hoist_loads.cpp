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
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/passes.h"

namespace tile {
namespace {

// Of each thread, for all the loads that move in a block, and for those that pass a reduction or a
// loop: more would leave room for fewer blocks.
constexpr int64_t kMostMovedRegisters = 48;
constexpr int64_t kMostHeldRegisters = 16;

bool is_read(const Op* op) { return op && op->is(OpKind::Load, OpKind::Gather); }
bool is_loaded(const Value* value) { return is_read(value->op); }

bool comes_from_memory(const Op* op) {
  return std::ranges::any_of(op->operands, [](const Value* operand) {
    return std::ranges::any_of(inputs_of(operand), is_loaded);
  });
}

bool must_precede(Op* op, const Op* load) {
  // A check of what was loaded guards only accesses that depend on memory.
  if (op->is(OpKind::Assert)) return !comes_from_memory(op) || comes_from_memory(load);
  if (!has_effect(op)) return false;
  return has_effect(op, kPinned) || !Effects(op).never_changes(TensorOp(load->operand(0)));
}

bool is_arithmetic(const Op* op) {
  return is_elementwise(op->kind) || op->is(OpKind::Constant, OpKind::Iota, OpKind::Arrange);
}

bool takes_long(const Op* op) {
  return !op->blocks.empty() || op->is(OpKind::Reduce, OpKind::Scan);
}

void hoist_in(Block& block) {
  int64_t moved = 0;
  int64_t held = 0;
  for (Op* load : filtered(block.snapshot(), is_read)) {
    const Type& type = load->result()->type;
    const int64_t registers = ceil_div(registers_of(type) * bytes_of(type.dtype), 4);
    if (load->attributes.flag("early") || moved + registers > kMostMovedRegisters) continue;
    std::vector<Op*> slice{load};  // With the arithmetic that it needs, the last first.
    ValueSet needed(load->operands.begin(), load->operands.end());
    Op* wait = nullptr;
    size_t after_wait = 0;
    bool passes_long = false;
    bool is_held = false;
    for (const auto& entry :
         std::ranges::subrange(block.ops.begin(), load->position) | std::views::reverse) {
      Op* op = entry.get();
      if (std::ranges::any_of(op->results,
                              [&](const auto& x) { return needed.contains(x.get()); })) {
        if (!is_arithmetic(op)) break;
        slice.push_back(op);
        needed.insert(op->operands.begin(), op->operands.end());
        continue;
      }
      passes_long |= takes_long(op);
      if (must_precede(op, load) || (passes_long && held + registers > kMostHeldRegisters)) break;
      if (!takes_long(op) && std::ranges::none_of(op->operands, is_loaded)) continue;
      wait = op;
      after_wait = slice.size();
      is_held = passes_long;
    }
    if (!wait) continue;
    slice.resize(after_wait);
    for (Op* op : slice | std::views::reverse) op->move_before(wait);
    moved += registers;
    held += is_held ? registers : 0;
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
