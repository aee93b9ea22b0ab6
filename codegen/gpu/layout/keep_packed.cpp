// While a block waits in a reduction, it loads nothing: only other blocks on the SM keep the
// memory busy, and its registers decide how many there are. So where that frees many, the tiles
// that outlive a reduction are the loaded ones, such as 16-bit pairs, and what is cheaply computed
// from them is computed again.
//
//   x = f32(load); m = max(x); exp(x - m)    becomes    h = load; m = max(f32(h)); exp(f32(h) - m)
#include <algorithm>
#include <array>
#include <map>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// A thread with no more than this leaves room for enough others.
constexpr int64_t kHarmlessRegisters = 32;
// For addresses, and the elements that are being worked on.
constexpr int64_t kWorkingRegisters = 32;
constexpr int64_t kMostRepeatedOps = 12;

bool is_cheap(OpKind kind) {
  using enum OpKind;
  return has_trait(kind, kCompares) ||
         contains(std::array{Add, Sub, Mul, Fma, Min, Max, Neg, Abs, Select, Cast, Mask, Exp, Exp2},
                  kind);
}

bool fills_registers(const Value* value) {
  return value->type.is_tile() && registers_of(value->type) > 1 &&
         !value->defined_by(OpKind::Arrange) && !value->defined_by(OpKind::Constant) &&
         !value->defined_by(OpKind::Iota);
}

int64_t packed_registers(const Value* value) {
  return ceil_div(registers_of(value->type) * bytes_of(value->dtype()), 4);
}

// A stretch of a block ends with a reduction.
class Packer {
 public:
  explicit Packer(Block& block) : ops_(block.snapshot()) {
    for (const Op* op : ops_) {
      stretches_[op] = last_stretch_;
      if (op->is(OpKind::Reduce)) ++last_stretch_;
      if (!is_cheap(op->kind) || !fills_registers(op->result())) continue;
      int64_t cost = 1;
      for (const Value* operand : op->operands)
        cost += is_repeatable(operand) ? repeatable_.at(operand).ops : 0;
      if (cost <= kMostRepeatedOps) repeatable_[op->result()] = {cost, op->operands};
    }
  }

  // The most registers that outlive a reduction.
  int64_t held_registers(bool repeating) const {
    std::map<const Value*, int64_t> last_use;
    for (const Op* op : ops_) {
      for (const Value* operand : all_operands(op)) {
        if (!op->blocks.empty() && operand->block() != op->parent) continue;
        note_use(operand, stretches_.at(op), repeating && can_repeat_for(op), last_use);
      }
    }
    Ints registers(last_stretch_ + 1);
    for (const auto& [value, last] : last_use) {
      for (int64_t i = stretch_of(value); i < last; ++i) registers[i] += packed_registers(value);
    }
    return std::ranges::max(registers);
  }

  void repeat() {
    for (Op* op : ops_) {
      if (!can_repeat_for(op)) continue;
      Builder builder = Builder::before(op);
      for (Value*& operand : op->operands) {
        if (is_repeatable(operand)) operand = anew(builder, operand, stretches_.at(op));
      }
    }
  }

 private:
  struct Recipe {
    int64_t ops = 0;
    Values operands;  // As they were at first.
  };

  static bool can_repeat_for(const Op* user) { return user->blocks.empty(); }
  bool is_repeatable(const Value* value) const { return repeatable_.contains(value); }

  int64_t stretch_of(const Value* value) const {
    const auto found = stretches_.find(value->op);
    return found == stretches_.end() ? 0 : found->second;
  }

  void note_use(const Value* value, int64_t stretch, bool repeating,
                std::map<const Value*, int64_t>& last_use) const {
    if (!fills_registers(value) || stretch_of(value) == stretch) return;
    if (repeating && is_repeatable(value)) {
      for (const Value* operand : value->op->operands) note_use(operand, stretch, true, last_use);
    } else {
      last_use[value] = std::max(last_use[value], stretch);
    }
  }

  Value* anew(Builder& builder, Value* value, int64_t stretch) {
    if (!fills_registers(value) || stretch_of(value) == stretch) return value;
    Value*& version = versions_[{value, stretch}];
    if (version) return version;
    if (is_repeatable(value)) {
      Values operands;
      for (Value* operand : repeatable_.at(value).operands)
        operands.push_back(anew(builder, operand, stretch));
      version = builder.value(value->op->kind, operands, value->type, value->op->attributes);
    } else {
      const bool can_pin = bytes_of(value->dtype()) < 4 || value->dtype() == DType::F32;
      version = can_pin ? builder.value(OpKind::Pin, {value}, value->type) : value;
    }
    version->name = value->name;
    return version;
  }

  std::vector<Op*> ops_;
  std::map<const Op*, int64_t> stretches_;
  int64_t last_stretch_ = 0;
  std::map<const Value*, Recipe> repeatable_;
  std::map<std::pair<const Value*, int64_t>, Value*> versions_;
};

// Left alone, the assembler spends the registers that were freed.
void ask_for_blocks(Function& function, int64_t held, const Target& target) {
  int64_t loaded = 0;
  for (const Op* load : find_all(*function.body, OpKind::Load))
    loaded += packed_registers(load->result());
  const int64_t each = round_up(std::max(held, loaded) + kWorkingRegisters, 8);
  const int64_t blocks = target.registers / (each * function.attributes.integer("threads"));
  if (blocks > 1) function.attributes.set("least_blocks", blocks);
}

}  // namespace

void keep_packed(Function& function, const Target& target) {
  if (has_dots(*function.body)) return;
  std::vector<Block*> blocks;
  walk(*function.body, [&](Op* op) {
    for (const auto& block : op->blocks) blocks.push_back(block.get());
  });
  for (Block* block : blocks) {
    Packer packer(*block);
    const int64_t before = packer.held_registers(false);
    const int64_t after = packer.held_registers(true);
    if (before <= kHarmlessRegisters || 4 * after > 3 * before || after > kMostUnrolled) continue;
    packer.repeat();
    if (blocks.size() == 1) ask_for_blocks(function, after, target);
  }
  remove_dead_code(*function.body);
}

}  // namespace tile
