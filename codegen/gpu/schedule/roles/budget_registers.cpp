// Shares an SM's registers among blocks, and a block's between its roles. Every thread starts with
// the same number, and the producer then gives the consumers what it can spare:
//
//   consumers   blocks   at launch   a consumer   the producer
//   256         1        168         232          40
//   256         1        168         216          72, if it follows indices
//   128         2        128         216          40
//
// A second block runs its dots while the first waits, which one warpgroup cannot do for itself.
#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/passes.h"
#include "codegen/gpu/survey/survey.h"

namespace tile {
namespace {

constexpr int64_t kStep = 8;
// By which the estimate may fall short.
constexpr int64_t kMargin = 24;
// Beside the result of one wgmma, all of which must fit in what a thread starts with.
constexpr int64_t kBesideResult = 32;

struct Budget {
  Budget(const Function& function, const Target& target, int64_t blocks, int64_t for_producer)
      : blocks(blocks), for_producer(for_producer) {
    const int64_t consumers = function.attributes.integer("threads");
    const int64_t producers = function.attributes.integer("producer_threads");
    at_launch = target.registers / (blocks * (consumers + producers)) / kStep * kStep;
    for_consumers =
        (at_launch + (at_launch - for_producer) * producers / consumers) / kStep * kStep;
  }

  int64_t blocks;
  int64_t for_producer;
  int64_t at_launch;
  int64_t for_consumers;
};

Budget choose_budget(const Function& function, const Target& target) {
  const int64_t needed = needed_registers(function, target) + kMargin;
  int64_t widest = 0;
  for (const Op* dot : find_all(*function.body, OpKind::Wgmma))
    widest = std::max(widest, extent_in_warp(dot->result()->type, 0, target) / 2);
  // One that follows offsets or indices in memory keeps many scalars.
  const bool reads =
      has_op(find_all(*function.body, OpKind::Roles).at(0)->body(1), [](const Op* op) {
        return op->is(OpKind::Load, OpKind::Gather) || op->attributes.flag("gathers");
      });
  const Attributes& facts = function.attributes;
  const int64_t threads = facts.integer("threads") + facts.integer("producer_threads");
  const int64_t most = blocks_per_sm(threads, 1, facts.integer("shared_bytes"), target);
  for (int64_t blocks = std::min<int64_t>(most, 3); blocks > 0; --blocks) {
    for (const int64_t for_producer : reads ? Ints{72, 56, 40} : Ints{40}) {
      const Budget budget(function, target, blocks, for_producer);
      if (for_producer < budget.at_launch && budget.for_consumers >= needed &&
          budget.at_launch >= widest + kBesideResult)
        return budget;
    }
  }
  // The consumers get the most there is, and the producer whatever that leaves.
  const Budget tight(function, target, 1, 32);
  const Budget roomy(function, target, 1, 40);
  return roomy.for_consumers == tight.for_consumers ? roomy : tight;
}

// An assembler saves registers for as many blocks as an SM could hold: it puts loads off until they
// are used, and runs independent chains one by one. So it is told if no more than a few will come.
void note_few_blocks(Function& function, const Target& target) {
  Attributes& facts = function.attributes;
  const auto blocks = constant_int(grid_of(function)->operand(0));
  if (!blocks || facts.has("least_blocks") || facts.has("cluster")) return;
  const int64_t on_each = std::max<int64_t>(ceil_div(*blocks, target.num_sms), 1);
  const int64_t ample = needed_registers(function, target) * 3 / 2 + kMargin;
  if (on_each <=
      blocks_per_sm(facts.integer("threads"), ample, facts.integer("shared_bytes"), target))
    facts.set("least_blocks", on_each);
}

}  // namespace

void budget_registers(Function& function, const Target& target) {
  // A program that turns out to do nothing has lost its roles.
  if (!has_op(*function.body, OpKind::Roles)) function.attributes.erase("producer_threads");
  if (!function.attributes.has("producer_threads")) return note_few_blocks(function, target);
  const Budget budget = choose_budget(function, target);
  function.attributes.set("least_blocks", budget.blocks);
  // With one warpgroup of consumers, every thread may have enough from the start.
  const bool is_alone = function.attributes.integer("threads") == kWarpgroupThreads;
  const int64_t needed = std::min(needed_registers(function, target) + kMargin, kMostRegisters);
  if (is_alone && budget.at_launch >= needed) return;
  function.attributes.set("registers",
                          Ints{budget.at_launch, budget.for_consumers, budget.for_producer});
}

}  // namespace tile
