// The ops of a block are sorted into rounds. Each round ends with one loop for its sinks, and an op
// stands in the first round that its operands and the order of memory accesses allow. A layer norm
// has three: the mean, the variance, and the store.
//
//   m = sum(x) / n;  store(x - m)    becomes    for c: s += sum(x[c]);  for c: store(x[c] - s / n)
#include <algorithm>
#include <map>
#include <unordered_map>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/ir/rewrite.h"
#include "codegen/passes/passes.h"
#include "codegen/passes/roll_rows/chunk_loop.h"
#include "codegen/passes/roll_rows/online_sums.h"

namespace tile {
namespace {

// What an op needs and does, with the ops inside it.
struct Footprint {
  Values operands;
  Effects effects;
  bool is_fence = false;  // It has an atomic, or an effect on something other than a tensor.

  void add(Op* op) {
    std::ranges::copy(all_operands(op), std::back_inserter(operands));
    effects.add(op);
    is_fence |= has_effect(op, kPinned) || !effects.atomics().empty();
  }

  bool has_effects() const { return is_fence || !effects.accesses().empty(); }

  bool disturbs(const Footprint& other) const {
    return (is_fence && other.has_effects()) || effects.overwrites(other.effects);
  }
};

Footprint footprint_of(Op* op, const RowAxis& axis) {
  Footprint footprint;
  footprint.add(op);
  if (axis.is_sink(op)) {
    for (Op* read : axis.reads_behind(op)) footprint.add(read);
  }
  return footprint;
}

struct Round {
  std::vector<Op*> before;
  std::vector<Op*> sinks;
};

std::map<int, Round> sort_into_rounds(const Block& block, const RowAxis& axis) {
  std::map<int, Round> rounds;
  std::unordered_map<const Op*, int> done;  // The first round that may follow the op.
  std::vector<std::pair<const Op*, Footprint>> effects;
  for (Op* op : block.snapshot()) {
    Footprint footprint = footprint_of(op, axis);
    int round = op->is(OpKind::Yield) ? static_cast<int>(block.ops.size()) : 0;
    for (const Value* operand : footprint.operands) round = std::max(round, done[operand->op]);
    for (const auto& [earlier, theirs] : effects) {
      if (theirs.disturbs(footprint) || footprint.disturbs(theirs)) {
        round = std::max(round, done[earlier]);
      }
    }
    const bool is_sink = axis.is_sink(op);
    (is_sink ? rounds[round].sinks : rounds[round].before).push_back(op);
    done[op] = round + (is_sink ? 1 : 0);
    if (footprint.has_effects()) effects.emplace_back(op, std::move(footprint));
  }
  return rounds;
}

// Inner blocks go first: the reads that they repeat then count among their effects.
void roll_block(Block& block, const RowAxis& axis, int64_t chunk) {
  for (const Op* op : block.snapshot()) {
    for (const auto& inner : op->blocks) roll_block(*inner, axis, chunk);
  }
  const std::map<int, Round> rounds = sort_into_rounds(block, axis);
  for (const auto& [number, round] : rounds) {
    for (const auto* ops : {&round.before, &round.sinks}) {
      for (const Op* op : *ops) block.ops.splice(block.ops.end(), block.ops, op->position);
    }
  }
  for (const auto& [number, round] : rounds) {
    if (!round.sinks.empty()) replace_with_chunk_loop(round.sinks, axis, chunk);
  }
}

int64_t chunk_length(const Axis& axis, const Config& config) {
  if (axis.attributes.has("chunk")) return axis.attributes.integer("chunk");
  const int64_t slot = axis.attributes.integer("reduction_slot", -1);
  if (slot < 0 || slot >= std::ssize(config.reduction_loops)) return Config::kWhole;
  const int64_t chunk = config.reduction_loops[slot];
  if (chunk < Config::kWhole) {
    throw UserError("InvalidConfig", cat("reduction_loops[", slot, "] is ", chunk,
                                         ", but a chunk length must be positive"));
  }
  return chunk;
}

}  // namespace

bool can_roll(const Function& function, int axis) { return RowAxis(function, axis).can_roll(); }

void roll_rows(Function& function, const Config& config) {
  for (int number = 0; number < std::ssize(function.axes); ++number) {
    const int64_t chunk = chunk_length(function.axes[number], config);
    if (chunk <= 0) continue;
    const RowAxis axis(function, number);
    if (chunk >= axis.size() || !axis.can_roll()) continue;
    merge_online_sums(function, axis);
    roll_block(*function.body, axis, chunk);
    shorten(function, axis, chunk);
    remove_dead_code(*function.body);
  }
}

}  // namespace tile
