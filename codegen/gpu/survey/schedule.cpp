#include "codegen/gpu/survey/schedule.h"

#include <algorithm>
#include <map>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/guesses.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/layout/shared_tile.h"
#include "codegen/gpu/survey/survey.h"
#include "codegen/ir/access.h"

namespace tile {
namespace {

Schedule::Route route_of(const Value* operand) {
  const Op* source = source_of_shared(operand);
  if (!source) return Schedule::Route::Registers;
  return source->is(OpKind::Take) ? Schedule::Route::Ring : Schedule::Route::Staged;
}

Schedule::Dot read_dot(const Op* op, const Target& target) {
  using enum Schedule::Unit;
  const auto plain = [&](size_t i) {
    return Type::tile(op->operand(i)->dtype(), op->operand(i)->type.shape);
  };
  return {op->location,
          op->is(OpKind::Wgmma)     ? Warpgroups
          : op->is(OpKind::WarpDot) ? Warps
                                    : CudaCores,
          {plain(0), plain(1)},
          {route_of(op->operand(0)), route_of(op->operand(1))},
          extent_in_warp(op->result()->type, 0, target)};
}

void read_resources(const Function& function, const Target& target, Schedule& schedule) {
  const Attributes& facts = function.attributes;
  schedule.threads = facts.integer("threads");
  schedule.producer_threads = facts.integer("producer_threads", 0);
  schedule.shared_bytes = facts.integer("shared_bytes");
  schedule.cluster = facts.integer("cluster", 1);
  schedule.is_persistent = facts.flag("persistent");
  schedule.registers = needed_registers(function, target);

  const int64_t threads = schedule.threads + schedule.producer_threads;
  const int64_t share = target.registers / std::max<int64_t>(facts.integer("least_blocks", 1), 1);
  schedule.most_registers = std::min(share / threads / 8 * 8, kMostRegisters);
  int64_t taken = std::min(schedule.registers, schedule.most_registers);
  schedule.moves_registers = facts.has("registers");
  if (schedule.moves_registers) {
    taken = facts.ints("registers")[0];
    schedule.most_registers = facts.ints("registers")[1];
  }
  schedule.blocks_per_sm = blocks_per_sm(threads, taken, schedule.shared_bytes, target);
}

// No more than the tensor holds, however many programs touch it.
double distinct_bytes(const std::map<int, double>& touched, const std::vector<Op*>& tensors) {
  Guesses guesses;
  double sum = 0;
  for (const auto& [number, bytes] : touched) {
    const TensorOp tensor(tensors[number]->result());
    double most = bytes_of(tensor.dtype());
    for (int dim = 0; dim < tensor.rank(); ++dim) {
      if (constant_int(tensor.stride(dim)) != 0)
        most *= static_cast<double>(std::max<int64_t>(guesses.of(tensor.size(dim)).value_or(1), 1));
    }
    sum += std::min(bytes, most);
  }
  return sum;
}

}  // namespace

const Block& consumers_of(const Function& function) {
  const std::vector<Op*> roles = find_all(*function.body, OpKind::Roles);
  return (roles.empty() ? grid_of(function) : roles[0])->body();
}

int64_t blocks_per_sm(int64_t threads, int64_t registers, int64_t shared_bytes,
                      const Target& target) {
  constexpr int64_t kMostBlocks = 32;
  const int64_t most =
      std::min({kMostBlocks, 2 * target.max_threads / threads,
                target.registers / (threads * round_up(std::max<int64_t>(registers, 1), 8)),
                (target.shared_bytes + kReservedBytes) / (shared_bytes + kReservedBytes)});
  return std::max<int64_t>(most, 1);
}

Schedule read_schedule(const Function& scheduled, const Target& target) {
  Schedule schedule;
  read_resources(scheduled, target, schedule);
  const Op* grid = grid_of(scheduled);
  schedule.programs = std::max<int64_t>(Guesses().of(grid->operand(0)).value_or(1), 1);
  schedule.blocks = schedule.programs;
  if (schedule.is_persistent)
    schedule.blocks = std::min(schedule.blocks, target.num_sms * schedule.blocks_per_sm);
  const auto runs = count_runs(grid, schedule.blocks);

  const std::vector<Op*> tensors = find_all(*scheduled.body, OpKind::Tensor);
  std::map<int, double> touched;  // By a tensor's number.
  RingTraffic rings;
  const Footprints footprints(scheduled);
  for (Op* op : find_all(grid->body(), is_access)) {
    Traffic traffic = traffic_of(op, footprints.of(op), scheduled, target);
    traffic.access.runs = runs.at(op->parent);
    schedule.accesses.push_back(traffic.access);
    touched[static_cast<int>(std::ranges::find(tensors, op->operand(0)->op) - tensors.begin())] +=
        std::max(traffic.bytes, traffic.sector_bytes) * traffic.access.runs *
        static_cast<double>(schedule.blocks);
    if (op->is(OpKind::Fill)) rings[op->operand(1)] = traffic;
  }
  schedule.memory_bytes = distinct_bytes(touched, tensors);

  const auto add_stretch = [&](const Block& block) {
    schedule.stretches.push_back({block.parent->location, block.parent->is(OpKind::For),
                                  runs.at(&block),
                                  work_of(block, rings, footprints, scheduled, target)});
  };
  add_stretch(consumers_of(scheduled));
  walk(consumers_of(scheduled), [&](const Op* op) {
    for (const auto& block : op->blocks) add_stretch(*block);
    if (is_dot(op)) schedule.dots.push_back(read_dot(op, target));
    const bool is_staged_pick =
        op->is(OpKind::Pick) && !op->operand(0)->type.is_scalar() && !op->attributes.has("sources");
    if (is_staged_pick || (op->is(OpKind::Convert) && op->attributes.has("offset"))) {
      const Type& type = op->result()->type;
      schedule.moves.push_back({op->location, Type::tile(type.dtype, type.shape)});
    }
  });
  return schedule;
}

}  // namespace tile
