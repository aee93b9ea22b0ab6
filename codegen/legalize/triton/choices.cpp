#include "codegen/legalize/triton/choices.h"

#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/schedule/resources.h"
#include "codegen/ir/access.h"

namespace tile {
namespace {

constexpr int64_t kSpareSharedBytes = 1024;

// The elements in the results of the dots.
int64_t sums_of(const std::vector<Op*>& dots) {
  int64_t sums = 0;
  for (const Op* dot : dots) sums += dot->result()->type.elements();
  return sums;
}

// Triton keeps each stage of the loads that feed a loop's dots in shared memory.
int64_t fitting_stages(const Function& function, const Config& config, const Target& target,
                       int64_t room) {
  for (Op* store : find_all(*function.body, OpKind::Store)) {
    if (config.persistent == true) room -= BoxAccess{store}.value()->type.bytes();
  }
  int64_t stages = config.num_stages;
  for (const Op* loop : find_all(*function.body, OpKind::For)) {
    std::unordered_set<const Value*> inputs;
    for (const Op* dot : find_all(loop->body(), OpKind::Dot)) {
      for (const size_t i : {0, 1}) inputs.merge(inputs_of(dot->operand(i)));
    }
    int64_t streamed = 0;
    int64_t resident = 0;
    walk(*function.body, [&](const Op* op) {
      if (!is_access(op) || op->results.empty() || !inputs.contains(op->result())) return;
      (op->is_within(loop) ? streamed : resident) += op->result()->type.bytes();
    });
    // With no asynchronous copies, one stage waits in registers.
    const int64_t unshared = target.has_async_copy ? 0 : 1;
    if (streamed > 0) stages = std::min(stages, (room - resident) / streamed + unshared);
  }
  return std::max<int64_t>(stages, 1);
}

}  // namespace

int64_t usual_warps(int64_t largest_tile, int64_t sums, const Target& target) {
  if (sums > 0) return sums > 4 * target.warp_size * 96 ? 8 : 4;
  // Triton keeps no tile packed, so a thread takes no more than 32 elements while that is possible.
  const int64_t threads =
      std::max(choose_threads(largest_tile, 0, target), std::min<int64_t>(largest_tile / 32, 512));
  return power_of_two_below(threads / target.warp_size);
}

// Only small tiles fit more than four, and their steps are short.
int64_t usual_stages(const std::vector<Op*>& dots, const Target& target) {
  if (dots.empty()) return 1;
  if (!target.has_async_copy) return 2;
  return target.has_tma && !has_chained(dots) ? 6 : 4;
}

// On an H200, descriptors speed up a plain product by 2%, and slow down attention by 4%.
int64_t usual_indexing(const std::vector<Op*>& dots, const Target& target) {
  const bool pays = target.has_tma && !dots.empty() && !has_chained(dots);
  return value_of(pays ? Indexing::Descriptor : Indexing::Pointer);
}

Config settle_choices(const Function& function, Config config, const Target& target) {
  int64_t largest = 1;
  walk(*function.body, [&](const Op* op) {
    const int64_t elements = op->results.empty() ? 1 : op->result()->type.elements();
    largest = std::max(largest, elements);
  });
  const std::vector<Op*> dots = find_all(*function.body, OpKind::Dot);
  const bool has_open_stages = config.num_stages == 0;
  const auto settle = [](int64_t& choice, int64_t usual) { choice = choice > 0 ? choice : usual; };
  settle(config.num_warps, usual_warps(largest, sums_of(dots), target));
  settle(config.num_stages, usual_stages(dots, target));
  settle(config.indexing, usual_indexing(dots, target));
  settle(config.l2_grouping, dots.size() == 1 ? kUsualGrouping : 1);
  config.persistent = config.persistent.value_or(false);
  config.num_warps =
      std::min(power_of_two_below(config.num_warps), target.max_threads / target.warp_size);
  config.num_stages =
      fitting_stages(function, config, target, target.shared_bytes - kSpareSharedBytes);
  // A second program on each SM is worth more than a fourth stage.
  if (has_open_stages && fitting_stages(function, config, target, target.shared_bytes / 2) == 3)
    config.num_stages = 3;
  return config;
}

void leave_room_for_two(Function& function, const Config& config, const Target& target) {
  constexpr int64_t kHalfOfMostRegisters = 128;
  const std::vector<Op*> dots = find_all(*function.body, OpKind::Dot);
  const int64_t threads = config.num_warps * target.warp_size;
  if (target.dialect != Dialect::Hip && has_chained(dots) && config.persistent != true &&
      2 * threads * kHalfOfMostRegisters == target.registers &&
      2 * sums_of(dots) <= threads * kHalfOfMostRegisters) {
    function.attributes.set("most_registers", kHalfOfMostRegisters);
  }
}

}  // namespace tile
