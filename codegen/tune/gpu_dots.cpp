#include "codegen/tune/gpu_dots.h"

#include <array>
#include <cmath>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/layout/warp_dots.h"
#include "codegen/gpu/schedule/resources.h"
#include "codegen/gpu/schedule/rows/wide_rows.h"
#include "codegen/gpu/schedule/warpgroups.h"
#include "codegen/machine/rates.h"

namespace tile {
namespace {

const Value* beneath_mask(const Value* tile) {
  return tile->defined_by(OpKind::Mask) ? tile->op->operand(0) : tile;
}

// One tile in shared memory serves every way of reading it.
const Value* beneath_views(const Value* tile) {
  const bool is_view = tile->defined_by(OpKind::Mask) || is_transpose(tile->op);
  return is_view ? beneath_views(tile->op->operand(0)) : tile;
}

}  // namespace

GpuDotModel::GpuDotModel(const Function& function, Config& config, const Target& target)
    : GpuModel(function, config, target), works_on_rows_(works_on_rows_of_dots(function)) {
  for (const Op* dot : dots_) {
    if (comes_from_dot(dot->operand(0))) chained_.push_back(dot);
  }
}

bool GpuDotModel::on_wgmma(const Op* dot) const {
  const Shape& shape = dot->result()->type.shape;
  const Shape batch(shape.begin(), shape.end() - 2);
  return target_.has_wgmma && (is_narrow_float(dot->operand(0)->dtype()) || is_tf32(dot)) &&
         size_of(shape.back()) <= kMostWgmmaColumns && elements(batch) == 1;
}

bool GpuDotModel::is_chained(const Op* dot) const { return contains(chained_, dot); }

// Warpgroups read only 16-bit tiles either way round. Any other is transposed in registers.
bool GpuDotModel::transposes_right_operand(const Op* dot) const {
  const Value* right = dot->operand(1);
  const auto site = std::ranges::find(sites_, beneath_views(right)->op, &Site::op);
  return bytes_of(right->dtype()) != 2 && site != sites_.end() &&
         site->run == right->type.shape.back();
}

bool GpuDotModel::streams(const Shape& shape) const {
  return std::ranges::any_of(
      shape, [&](const Dim& dim) { return dim.is_axis() && axes_[dim.axis].in_loop; });
}

Ints GpuDotModel::sizes_for(int axis) const {
  const AxisChoice& use = axes_[axis];
  if (is_batch(axis)) return uses_wgmma() || uses_warp_units() ? Ints{1} : Ints{1, 2, 4};
  if (!use.in_dot()) return plain_sizes_for(axis);
  if (uses_warp_units()) return powers_of_two(16, kDotSide);
  if (!uses_wgmma()) return powers_of_two(4, 128);
  if (use.dot_rows) return {64, 128, 192, 256};
  if (!use.dot_columns) return {32, 64, 128, 256};
  return use.dot_inner ? Ints{32, 64, 96, 128, 176, 192, 256} : Ints{16, 32, 64, 96, 128, 192, 256};
}

std::vector<Knob> GpuDotModel::knobs() const {
  const bool fast = uses_wgmma();
  std::vector<Knob> knobs = common_knobs(fast);
  const auto in_grid = [&](bool AxisChoice::* role) {
    return std::ranges::any_of(axes_,
                               [&](const AxisChoice& axis) { return axis.in_grid && axis.*role; });
  };
  const bool has_rows = in_grid(&AxisChoice::dot_rows);
  const bool has_columns = in_grid(&AxisChoice::dot_columns);
  if (has_rows && has_columns)
    knobs.push_back({Key::L2Grouping, 0, {1, 4, 8, 16, 32}, kDefaultGrouping});
  if (uses_warp_units()) {
    knobs.push_back({Key::Warps, 0, {2, 4, 8, 0}, 0});
    if (target_.has_async_copy) knobs.push_back({Key::Stages, 0, {2, 3, 4, 0}, 0});
    return knobs;
  }
  if (!fast) {
    const int64_t warps = threads_for({}) / target_.warp_size;
    knobs.push_back(
        {Key::Warps, 0, powers_of_two(1, target_.max_threads / target_.warp_size), warps});
    return knobs;
  }
  // 0 leaves both to the compiler, which takes as many as it can.
  knobs.push_back({Key::Warps, 0, {4, 8, 0}, 0});
  knobs.push_back({Key::Stages, 0, {2, 3, 4, 6, 0}, 0});
  if (has_rows || has_columns)
    knobs.push_back(
        {Key::Multicast, 0, powers_of_two(1, std::min<int64_t>(target_.max_cluster, 4)), 1});
  if (!chained_.empty()) {
    knobs.push_back({Key::Lag, 0, {0, 1}, 1});
    knobs.push_back({Key::PingPong, 0, {0, 1}, 1});
  }
  return knobs;
}

GpuDotModel::DotStep GpuDotModel::dot_step(const Config& config) const {
  if (uses_warp_units()) return warp_step(config);
  DotStep step;
  const auto results = mapped(dots_, [&](const Op* dot) {
    const Shape& result = dot->result()->type.shape;
    const bool sums_apart = on_wgmma(dot) && sums_coarsely(dot->operand(0)->dtype(), function_);
    return DotResult{dot, round_up(size_of(result[result.size() - 2]), kWgmmaRows),
                     round_up(size_of(result.back()), kPieceSide), sums_apart ? 2 : 1};
  });
  step.warpgroups = choose_warpgroups(results, config.num_warps);
  // With no lag, a left operand has no registers of its own until the tile behind it is done with.
  const bool lags = config.lag != false && !has_op(*function_.body, OpKind::Atomic);
  int64_t left_registers = 0;
  std::unordered_set<const Value*> shared;
  for (const auto& [dot, rows, columns, copies] : results) {
    const Value* left = dot->operand(0);
    const bool fast = on_wgmma(dot);
    const int64_t threads = (fast ? step.warpgroups : 2) * kWarpgroupThreads;
    const int64_t sums = elements(dot->result()->type.shape);
    const int64_t sharers = WarpgroupSplit(rows, step.warpgroups).along_columns;
    // A narrow dot waits for its left operand to come from shared memory.
    const double pace = std::min(1.0, 2 / (1 + real(kWgmmaRows * sharers) / real(columns)));
    const double rate =
        fast ? pace * kSm.wgmma_bytes_per_cycle / real(bytes_of(left->dtype())) : 64;
    step.arithmetic += real(sums * size_of(left->type.shape.back())) / rate;
    step.widest = std::max(step.widest, sums / threads);
    step.between += real((copies - 1) * sums) / 3;
    if (is_chained(dot)) step.between += real(sharers * elements(left->type.shape) + sums / 2);
    if (fast && !lags && is_chained(dot) && constant_number(dot->operand(2))) {
      // A fresh result takes the registers of the dots that fed it, and leaves in each step.
      step.between += real(2 * sums);
    } else {
      step.registers += sums / threads * (fast ? copies : 3);
    }
    if (fast && transposes_right_operand(dot)) {
      const int64_t registers = elements(dot->operand(1)->type.shape) * bytes_of(left->dtype()) / 4;
      step.registers += registers / threads;
      step.between += real(2 * registers);
    }
    for (const Value* operand : {dot->operand(0), dot->operand(1)}) {
      const Shape& shape = operand->type.shape;
      const bool is_computed = fast && operand == left && is_chained(dot);
      if (is_computed && sharers == 1 && bytes_of(left->dtype()) == 2 &&
          !is_transpose(beneath_mask(operand)->op)) {
        const int64_t own = elements(shape) / threads / 2;
        left_registers = lags ? left_registers + own : std::max(left_registers, own);
      } else if (shared.insert(beneath_views(operand)).second) {
        (streams(shape) && !is_computed ? step.streamed : step.resident) +=
            elements(shape) * bytes_of(operand->dtype());
      }
    }
  }
  step.registers += left_registers;
  step.least_shared = step.shared_bytes(2);
  return step;
}

// That each block runs, of the loops around the dots.
double GpuDotModel::dot_steps(int64_t splits) const {
  double steps = 1;
  for (const AxisChoice& axis : axes_) steps *= axis.in_loop ? real(axis.pieces()) : 1;
  return std::ceil(steps / real(splits));
}

// From an SM's rates of arithmetic and of reading L2.
double GpuDotModel::dot_cycles(const DotStep& step, int64_t splits) const {
  const double each = std::max(step.arithmetic, real(step.streamed) / kSm.cache_bytes_per_cycle);
  const double waves = real(ceil_div(programs() * splits, target_.num_sms));
  return waves * (dot_steps(splits) * (each + kSm.step_cycles) + kSm.program_cycles +
                  (splits > 1 ? kSm.cluster_cycles : 0));
}

// The same for warpgroups with a producer. The figures are an H200's.
double GpuDotModel::wgmma_cycles(const DotStep& step, int64_t splits, int64_t stages) const {
  // What other warpgroups' dots do not hide of the work on one element, for 1, 2 and 3 warpgroups.
  constexpr std::array kExposedCycles{0.1, 0.05, 0.038};
  const double work =
      step.arithmetic + step.between * kExposedCycles.at(step.warpgroups - 1) + kSm.step_cycles;
  // A loop that only accumulates holds two slots at a time.
  const int64_t filling = step.between > 0 ? stages : std::max<int64_t>(stages - 1, 1);
  const double each = std::max(work, kSm.fill_cycles / real(filling));
  // A cluster lies within one GPC, and larger ones leave some of each idle.
  const int64_t at_once = splits > 2 ? target_.num_sms * 10 / 11 : target_.num_sms;
  double waves = real(programs()) / real(std::max<int64_t>(at_once / splits, 1));
  // Sizes are known only roughly, and so is how full the last of many waves will be.
  waves = waves > 8 ? waves + 0.5 : std::ceil(waves);
  const double sums = real(step.widest * step.warpgroups * kWarpgroupThreads);
  const double exchange = splits > 1 ? kSm.cluster_cycles + real(splits - 1) * sums * 0.8 : 0;
  return waves * (dot_steps(splits) * each + 600 + sums / 32 + exchange);
}

int64_t GpuDotModel::fitting_stages(const DotStep& step) const {
  const int64_t room = target_.shared_bytes - step.resident - kStagingBytes;
  return std::clamp<int64_t>(room / std::max<int64_t>(step.streamed, 1), 1, kMostStages);
}

double GpuDotModel::beside_memory(double cycles) const {
  return overlapped({cycles, memory_cycles()});
}

int64_t GpuDotModel::threads_for(const Config& config) const {
  return choose_threads(2 * largest_tile(), config.num_warps, target_);
}

Prediction GpuDotModel::predict_wgmma(const Config& config, int64_t splits) const {
  const DotStep step = dot_step(config);
  Prediction made;
  // What the producer leaves to each thread, less what addresses and masks take.
  const double registers = step.warpgroups == kMostWarpgroups ? 136 : 208;
  made.pressure = std::max(real(step.registers) / registers,
                           real(step.shared_bytes(2)) / real(target_.shared_bytes));
  if (step.warpgroups == kMostWarpgroups) {
    constexpr int64_t kMostInResult =
        kWgmmaRows * kMostColumnsOfThreeWarpgroups / kWarpgroupThreads;
    made.pressure = std::max(made.pressure, real(step.widest) / real(kMostInResult));
  }
  const int64_t fitting = fitting_stages(step);
  const int64_t stages = config.num_stages > 0 ? std::min(config.num_stages, fitting) : fitting;
  made.set_ignored(Key::Stages, config.num_stages > 0 && (stages == fitting || step.streamed == 0));
  made.set_ignored(Key::Warps,
                   config.num_warps > 0 && step.warpgroups == dot_step(Config{}).warpgroups);
  made.set_ignored(Key::PingPong, config.ping_pong == false && step.warpgroups == 1);
  made.set_ignored(Key::Multicast,
                   config.multicast > 1 && (splits > 1 || programs() < config.multicast));

  double cycles = wgmma_cycles(step, splits, stages);
  if (config.persistent == false) cycles += kSm.program_cycles * real(programs() / target_.num_sms);
  if (config.multicast > 2) cycles *= 1.03;  // Fewer clusters fit than there are SMs for.
  // The arithmetic between two dots hides behind a lag, and behind other warpgroups' dots.
  if (!chained_.empty())
    cycles *= (config.lag == false ? 1.08 : 1) * (config.ping_pong == false ? 1.02 : 1);
  made.seconds = beside_memory(cycles) / kSm.cycles_per_second;
  return made;
}

Prediction GpuDotModel::predict_warp_units(const Config& config, int64_t splits) const {
  const DotStep step = dot_step(config);
  // With one block on an SM, nothing hides its barriers and its epilogue.
  const bool is_alone = 2 * step.least_shared > target_.shared_bytes;
  const double cycles =
      dot_cycles(step, splits) * (is_alone ? 1.1 : 1) * (config.persistent == true ? 1.03 : 1);
  Prediction made{.seconds = beside_memory(cycles) / kSm.cycles_per_second,
                  .pressure = std::max(real(step.registers) / 224,
                                       real(step.least_shared) / real(target_.shared_bytes))};
  made.set_ignored(Key::Stages, step.shared_bytes(config.num_stages) > target_.shared_bytes);
  return made;
}

Prediction GpuDotModel::predict_cuda_cores(const Config& config, int64_t splits) const {
  const DotStep step = dot_step(config);
  const int64_t threads = threads_for(config);
  const double registers = real(std::min<int64_t>(target_.registers / threads, 208));
  const double cycles =
      dot_cycles(step, splits) * (1 + 0.08 * doublings_between(threads, threads_for({})));
  return {.seconds = beside_memory(cycles) / kSm.cycles_per_second,
          .pressure = std::max(real(step.registers * 2 * kWarpgroupThreads / threads) / registers,
                               real(step.shared_bytes(1)) / real(target_.shared_bytes))};
}

Prediction GpuDotModel::predict(const Config& config) {
  resize(config);
  const int64_t splits = loop_splits_of(function_, config, target_);
  Prediction made = uses_wgmma()        ? predict_wgmma(config, splits)
                    : uses_warp_units() ? predict_warp_units(config, splits)
                                        : predict_cuda_cores(config, splits);
  // A split pays while SMs are idle.
  const bool may_pay = programs() < target_.num_sms;
  made.set_ignored(Key::LoopSplits,
                   splits > 1 && (loop_steps(INT32_MAX) < real(splits) || !may_pay));
  return finished(made, config);
}

}  // namespace tile
