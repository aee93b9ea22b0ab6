#include "codegen/tune/triton_model.h"

#include <algorithm>
#include <bit>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/schedule/resources.h"
#include "codegen/tune/gpu_defaults.h"
#include "codegen/tune/gpu_model.h"

namespace tile {
namespace {

constexpr int64_t kUsualGrouping = 8;
constexpr int64_t kSpareSharedBytes = 1024;
constexpr int64_t kLeastLargeChunks = 4;

constexpr int64_t value_of(Indexing indexing) { return static_cast<int64_t>(indexing); }

int64_t power_of_two_below(int64_t n) { return static_cast<int64_t>(std::bit_floor<uint64_t>(n)); }

// The elements in the results of the dots.
int64_t sums_of(const std::vector<Op*>& dots) {
  int64_t sums = 0;
  for (const Op* dot : dots) sums += dot->result()->type.elements();
  return sums;
}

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

int64_t bytes_in(const Value* tile) { return tile->type.elements() * bytes_of(tile->dtype()); }

// Triton keeps each stage of the loads that feed a loop's dots in shared memory.
int64_t fitting_stages(const Function& function, const Config& config, const Target& target,
                       int64_t room) {
  for (Op* store : find_all(*function.body, OpKind::Store)) {
    if (config.persistent == true) room -= bytes_in(BoxAccess{store}.value());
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
      (op->is_within(loop) ? streamed : resident) += bytes_in(op->result());
    });
    // With no asynchronous copies, one stage waits in registers.
    const int64_t unshared = target.has_async_copy ? 0 : 1;
    if (streamed > 0) stages = std::min(stages, (room - resident) / streamed + unshared);
  }
  return std::max<int64_t>(stages, 1);
}

// Triton does not overlap a dot with the arithmetic that feeds it, so other programs must. They
// fit beside it only if that operand takes no more registers than the result.
void shorten_chained_dots(const Function& traced, Config& config) {
  for (const Op* dot : find_all(*traced.body, OpKind::Dot)) {
    const Dim& depth = dot->operand(0)->type.shape.back();
    const Dim& columns = dot->result()->type.shape.back();
    if (!comes_from_dot(dot->operand(0)) || !depth.is_axis() || !columns.is_axis()) continue;
    const int64_t slot = traced.axes[depth.axis].attributes.integer("slot", -1);
    const int64_t width = traced.axes[columns.axis].attributes.integer("size", INT32_MAX);
    if (slot < 0) continue;
    config.block_sizes[slot] = std::min(config.block_sizes[slot], std::max<int64_t>(width, 64));
  }
}

// The native model ranks the tiles. Triton's own choices are left to the measurements.
class TritonModel final : public GpuModel {
 public:
  using GpuModel::GpuModel;

  std::vector<Knob> knobs() const override {
    std::vector<Knob> knobs = tiling_knobs();
    const bool has_dots = !dots_.empty();
    const int64_t most_warps = target_.max_threads / target_.warp_size;
    knobs.push_back({Key::Warps, 0, has_dots ? Ints{4, 8} : powers_of_two(1, most_warps), warps()});
    if (std::ranges::any_of(axes_, &AxisChoice::in_loop)) {
      const Ints stages = !has_dots                ? Ints{3}
                          : target_.has_async_copy ? Ints{2, 3, 4, 5}
                                                   : Ints{1, 3};
      knobs.push_back({Key::Stages, 0, stages, usual_stages(dots_, target_)});
    }
    const Indexing whole = target_.has_tma ? Indexing::Descriptor : Indexing::BlockPointer;
    knobs.push_back({Key::Indexing,
                     0,
                     {value_of(Indexing::Pointer), value_of(whole)},
                     usual_indexing(dots_, target_)});
    if (target_.dialect == Dialect::Hip) knobs.push_back({Key::WavesPerUnit, 0, {1, 2, 3, 4}, 0});
    if (!has_dots) return knobs;
    if (target_.matrix_unit == MatrixUnit::Mfma) knobs.push_back({Key::MatrixSide, 0, {16, 32}, 0});
    knobs.push_back({Key::Persistent, 0, {0, 1}, 0});
    if (dots_.size() == 1) knobs.push_back({Key::L2Grouping, 0, {1, 4, 16}, kUsualGrouping});
    return knobs;
  }

  Prediction predict(const Config& config) override {
    Config tiles{config.block_sizes, config.reduction_loops, config.loop_order};
    if (dots_.empty()) tiles.num_warps = config.num_warps;
    Prediction made = GpuModel::predict(tiles);
    made.ignored = 0;
    // So that a search tries each of these alone before it combines them.
    for (const int64_t choice :
         {config.num_stages, config.indexing, config.l2_grouping, config.waves_per_eu,
          config.matrix_instr_nonkdim, int64_t{config.persistent == true}}) {
      if (choice != 0) made.seconds *= 1.02;
    }
    if (dots_.empty()) return made;
    const int64_t chosen = config.num_warps > 0 ? config.num_warps : warps();
    if (chosen != warps()) made.seconds *= 1.05;
    const auto registers =
        static_cast<double>(sums()) / static_cast<double>(chosen * target_.warp_size);
    made.pressure = std::max(made.pressure, registers / 192);
    return made;
  }

 private:
  Ints sizes_for(int axis) const override {
    if (is_batch(axis)) return {1};
    return axes_[axis].in_dot() ? powers_of_two(16, 256) : powers_of_two(1, 32768);
  }

  int64_t sums() const {
    int64_t total = 0;
    for (const Op* dot : dots_) total += elements(dot->result()->type.shape);
    return total;
  }

  int64_t warps() const { return usual_warps(largest_tile(), sums(), target_); }
};

}  // namespace

void choose_triton_tiles(const Function& traced, Config& config, const Target& target) {
  Config chosen = config;
  choose_gpu_defaults(traced, chosen, target);
  shorten_chained_dots(traced, chosen);
  for (const Axis& axis : traced.axes) {
    const int64_t slot = axis.attributes.integer("slot", -1);
    if (slot < 0 || config.block_sizes[slot] != 0) continue;
    config.block_sizes[slot] =
        std::max(power_of_two_below(chosen.block_sizes[slot]), axis.attributes.integer("min", 1));
  }
  for (const Axis& axis : traced.axes) {
    const int64_t slot = axis.attributes.integer("reduction_slot", -1);
    if (slot < 0 || config.reduction_loops[slot] != 0) continue;
    int64_t chunk = chosen.reduction_loops[slot];
    if (chunk > 0) chunk = power_of_two_below(chunk);
    // Larger programs are fewer, so more of their rows stay in the cache for a second loop.
    const int64_t size = axis.attributes.integer("size");
    const bool grows = chunk > 0 && size % (kLeastLargeChunks * 2 * chunk) == 0 &&
                       !has_op(*traced.body, OpKind::Dot);
    config.reduction_loops[slot] = grows ? 2 * chunk : chunk;
  }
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

std::unique_ptr<CostModel> make_triton_model(const Function& traced, Config& config,
                                             const Target& target) {
  return std::make_unique<TritonModel>(traced, config, target);
}

}  // namespace tile
