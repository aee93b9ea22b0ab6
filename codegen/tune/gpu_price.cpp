// How long a schedule takes. One rule serves at each level: those who share an SM hide each other's
// waits, until the busiest of its units is full.
//
//   a stretch   one warp's time alone, against what all warps of the block ask of each unit
//   a wave      one block's time alone, against what all blocks on the SM ask of each unit
//   the launch  its waves, against the time to move each byte of memory once
#include "codegen/tune/gpu_price.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "codegen/analysis/guesses.h"
#include "codegen/gpu/launches/packing.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"
#include "codegen/plan_launches.h"
#include "codegen/schedule_for_gpu.h"

namespace tile {
namespace {

enum Part : uint8_t { kMatrix, kIssue, kSpecial, kShared, kCache, kParts };
constexpr std::array kPartNames{"the tensor cores", "instructions", "special functions",
                                "shared memory", "reading L2"};

using Busy = std::array<double, kParts>;  // Cycles.

// Times that overlap add up in a norm, which comes nearer to their maximum the higher it is.
class Overlap {
 public:
  explicit Overlap(double norm) : norm_(norm) {}

  Overlap& add(double cycles, double weight = 1) {
    sum_ += weight * std::pow(cycles, norm_);
    return *this;
  }
  double cycles() const { return std::pow(sum_, 1 / norm_); }

 private:
  double norm_;
  double sum_ = 0;
};

class Pricer {
 public:
  Pricer(const Schedule& schedule, const SmRates& rates, const Target& target)
      : schedule_(schedule),
        rates_(rates),
        target_(target),
        warps_(static_cast<double>(schedule.threads) / static_cast<double>(target.warp_size)) {}

  Price price() const {
    double alone = rates_.block_cycles + warps_ * rates_.warp_start_cycles;
    Busy total{};
    for (const Schedule::Stretch& stretch : schedule_.stretches) {
      const Work work = with_spills(stretch);
      const Busy busy = busy_with(work);
      alone += stretch.runs * cycles_of(work, busy, stretch.is_loop);
      for (size_t part = 0; part < kParts; ++part) total[part] += stretch.runs * busy[part];
    }
    const double blocks = blocks_of_busiest_sm();
    const auto at_once = static_cast<double>(schedule_.blocks_per_sm);
    const double waves = std::floor(blocks / at_once);
    const double left = blocks - waves * at_once;
    const auto wave = [&](double count) {
      if (count <= 1) return count * alone;
      Overlap together(rates_.norm_of_blocks);
      for (const double each : total)
        together.add(each, std::pow(count, rates_.norm_of_blocks) - 1);
      return together.add(alone).cycles();
    };
    const double start =
        rates_.start_cycles + (schedule_.cluster > 1 ? rates_.cluster_start_cycles : 0);
    const double working = waves * wave(at_once) + wave(left) + std::min(blocks, at_once) * start;
    const double moving = schedule_.memory_bytes / rates_.memory_bytes_per_cycle /
                          static_cast<double>(target_.num_sms);
    const double cycles =
        Overlap(rates_.norm_of_memory).add(working).add(moving).cycles() + rates_.launch_cycles;

    const auto* busiest = std::ranges::max_element(total);
    const double most = std::max(*busiest * blocks, moving);
    return {cycles / rates_.cycles_per_second, most < cycles / 2 ? "latency"
                                               : most == moving
                                                   ? "memory"
                                                   : kPartNames.at(busiest - total.begin())};
  }

 private:
  double blocks_of_busiest_sm() const {
    // A cluster lies within one GPC, and larger ones leave some of each idle.
    const int64_t sms = schedule_.cluster > 2 ? target_.num_sms * 10 / 11 : target_.num_sms;
    return trips_to_deal(schedule_.blocks, std::max<int64_t>(sms, 1));
  }

  Work with_spills(const Schedule::Stretch& stretch) const {
    Work work = stretch.work;
    if (!schedule_.spills() || work.instructions == 0) return work;
    const double moves = rates_.spill_moves * warps_ *
                         static_cast<double>(schedule_.registers - schedule_.most_registers);
    work.instructions += moves;
    work.shared_passes += moves;
    return work;
  }

  Busy busy_with(const Work& work) const {
    return {work.wgmma / rates_.wgmma_bytes_per_cycle +
                work.wgmma_starts * rates_.dot_start_cycles +
                work.warp_dots / rates_.warp_unit_bytes_per_cycle,
            (work.instructions + work.copies) * rates_.issue_cycles / rates_.warp_units,
            work.specials * rates_.special_cycles / rates_.warp_units,
            work.shared_passes * rates_.pass_cycles,
            std::max(work.cache_bytes / rates_.cache_bytes_per_cycle,
                     work.cache_requests * rates_.request_cycles)};
  }

  double cycles_of(const Work& work, const Busy& busy, bool is_loop) const {
    const double sharers = warps_ / rates_.warp_units;  // Of each scheduler.
    const double dots = busy[kMatrix] / sharers;
    const double arithmetic =
        work.instructions * rates_.instruction_cycles / warps_ + busy[kSpecial] / sharers;
    const double beside = arithmetic * work.beside_dots / std::max(work.instructions, 1.0);
    const double waits =
        work.ops * rates_.op_cycles + work.loads * rates_.load_cycles +
        work.awaited_bytes / rates_.awaited_bytes_per_cycle +
        work.dot_waits * rates_.dot_wait_cycles + work.barriers * rates_.barrier_cycles +
        work.shuffles * rates_.shuffle_cycles + (is_loop ? rates_.step_cycles : 0) +
        (work.exchanged_bytes > 0 ? rates_.exchange_cycles : 0) +
        work.exchanged_bytes / rates_.exchange_bytes_per_cycle;
    const double hidden = std::min(dots, beside) * std::min(rates_.hidden_share, 1.0);
    Overlap together(rates_.norm_of_warps);
    together.add(dots + arithmetic - hidden + waits).add(work.copies * rates_.copy_cycles);
    if (work.lead > 0)
      together.add((rates_.fill_cycles + work.cache_bytes / rates_.fill_bytes_per_cycle) /
                   static_cast<double>(work.lead));
    // A warp's own share of these is in its time already.
    const double others = std::max(1 - std::pow(sharers, -rates_.norm_of_warps), 0.0);
    for (const Part part : {kMatrix, kIssue, kSpecial}) together.add(busy[part], others);
    return together.add(busy[kShared]).add(busy[kCache]).cycles();
  }

  const Schedule& schedule_;
  const SmRates& rates_;
  const Target& target_;
  double warps_;
};

void add_schedules(const Function& function, const Config& config, const Target& target,
                   std::vector<Schedule>& schedules) {
  const auto add = [&](const Function& kernel, const Config& own) {
    const ScheduledKernel scheduled = schedule_for_gpu(kernel, own, target);
    schedules.push_back(read_schedule(scheduled.function, scheduled.target));
  };
  const auto split = split_kernel(function, config, target);
  if (!split) return add(function, config);
  add(split->parts, split->parts_config);
  add_schedules(split->rest, split->rest_config, target, schedules);
}

}  // namespace

GuessedFunction::GuessedFunction(const Function& traced, const Target& target)
    : guessed(clone(traced)) {
  read_packed_operands(guessed, target);
  if (target.language.empty()) spread_batches(guessed);
  is_grid_known = guess_unknowns(guessed);
}

std::vector<Schedule> schedules_of(const GuessedFunction& function, const Config& config,
                                   const Target& target) {
  std::vector<Schedule> schedules;
  add_schedules(function.guessed, config, target, schedules);
  return schedules;
}

Price price_of(const Schedule& schedule, const SmRates& rates, const Target& target) {
  return Pricer(schedule, rates, target).price();
}

}  // namespace tile
