// An assembler walks a chain of elementwise ops element by element, so their tiles take no
// registers of their own. Tiles are counted where they outlive any other op.
#include <algorithm>
#include <ranges>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/survey/survey.h"

namespace tile {
namespace {

// For addresses, counters, and the elements that are being worked on.
constexpr int64_t kWorkingRegisters = 24;
// A warp's dot also holds pieces of its operands, and AMD's compiler is slow to free any.
constexpr int64_t kRegistersOfPieces = 28;
constexpr int64_t kRegistersOfStaging = 56;

bool is_pointwise(const Op* op) {
  return is_elementwise(op->kind) ||
         op->is(OpKind::Mask, OpKind::Arrange, OpKind::Iota, OpKind::Constant);
}

class Liveness {
 public:
  explicit Liveness(const Block& block) {
    walk(block, [&](const Op* op) {
      const auto is_free = [&](const Value* value) { return !takes_registers(value); };
      if (is_pointwise(op) && std::ranges::all_of(op->operands, is_free))
        free_.insert(op->result());
    });
    step_back(block, {});
  }

  int64_t most() const { return most_; }

 private:
  // Constants and indices are computed again wherever they are used.
  bool takes_registers(const Value* value) const {
    return (value->type.is_tile() || value->type.kind == TypeKind::Pending) &&
           !free_.contains(value);
  }

  void use(const Value* value, ValueSet& live) const {
    while (value->defined_by(OpKind::Arrange)) value = value->op->operand(0);
    if (takes_registers(value)) live.insert(value);
  }

  void measure(const ValueSet& live) {
    int64_t sum = 0;
    for (const Value* value : live)
      sum += ceil_div(registers_of(value->type) * bytes_of(value->dtype()), 4);
    most_ = std::max(most_, sum);
  }

  // From what is live after the block to what is live before it.
  ValueSet step_back(const Block& block, ValueSet live) {
    for (const auto& op : block.ops | std::views::reverse) {
      if (!is_pointwise(op.get()) && !op->is(OpKind::Yield)) measure(live);
      for (const auto& result : op->results) live.erase(result.get());
      if (op->is(OpKind::For)) {
        for (const Value* value : all_operands(op.get()) | std::views::drop(op->operands.size())) {
          while (value->defined_by(OpKind::Arrange)) value = value->op->operand(0);
          if (!definer_of(value)->is_within(op.get())) use(value, live);
        }
      }
      const ValueSet after = op->blocks.empty() ? ValueSet() : live;
      for (const auto& inner : op->blocks) live.merge(step_back(*inner, after));
      for (const Value* operand : op->operands) {
        use(operand, live);
        // A running dot still reads its left operand.
        if (op->is(OpKind::Await) && operand->defined_by(OpKind::Wgmma))
          use(operand->op->operand(0), live);
      }
    }
    if (block.parent->is(OpKind::For)) measure(live);
    for (const auto& argument : block.arguments) live.erase(argument.get());
    return live;
  }

  ValueSet free_;
  int64_t most_ = 0;
};

}  // namespace

int64_t needed_registers(const Function& function, const Target& target) {
  const int64_t live = Liveness(consumers_of(function)).most() + kWorkingRegisters;
  if (!has_op(*function.body, OpKind::WarpDot)) return live;
  return live + kRegistersOfPieces + (target.has_async_copy ? 0 : kRegistersOfStaging);
}

}  // namespace tile
