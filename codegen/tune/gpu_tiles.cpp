// The first pick and the cost model of a GPU's kernels that have no dot.
#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/sharing.h"
#include "codegen/analysis/trip_counts.h"
#include "codegen/gpu/schedule/resources.h"
#include "codegen/gpu/schedule/rows/wide_rows.h"
#include "codegen/machine/rates.h"
#include "codegen/passes/passes.h"
#include "codegen/tune/gpu_tile_descent.h"
#include "codegen/tune/gpu_tile_sizes.h"
#include "codegen/tune/loop_sharing.h"

namespace tile {
namespace {

// By which a prediction must beat that of the plainer choice.
constexpr double kLeastGain = 1.1;

class GpuTileModel final : public GpuTileSizes {
 public:
  using GpuTileSizes::GpuTileSizes;

  void choose() override { choose_tiles(false); }
  void choose_every_key() override { choose_tiles(config_.num_warps == 0); }

  std::vector<Knob> knobs() const override {
    std::vector<Knob> knobs = common_knobs(false);
    for (Knob& knob : knobs) {
      if (knob.key != Key::LoopSplits) continue;
      if (config_.loop_splits > 0) knob.start = config_.loop_splits;
      if (sharing().splits()) knob.values = powers_of_two(1, kMostSplits);
    }
    knobs.push_back({Key::Warps, 0, powers_of_two(1, target_.max_threads / target_.warp_size),
                     usual_threads() / target_.warp_size});
    return knobs;
  }

  Prediction predict(const Config& config) override {
    resize(config);
    const int64_t cluster = loop_splits_of(function_, config, target_);
    const int64_t splits = parts_of(config);
    Prediction made = predict_tiles(config, splits);
    if (sharing().needs_workspace(config)) {
      made.seconds += combining_cycles(splits) / kSm.cycles_per_second;
    } else {
      made.set_ignored(Key::Persistent, config.persistent.has_value() && cluster > 1);
    }
    // A split pays while SMs are idle, or for a row that is too wide for one block.
    const bool may_pay = programs() < target_.num_sms || has_wide_row();
    const int64_t asked = std::max(config.loop_splits, cluster);
    made.set_ignored(Key::LoopSplits,
                     asked > 1 && (asked > splits || shared_trips(config) < asked || !may_pay));
    return finished(made, config);
  }

 private:
  Ints sizes_for(int axis) const override { return plain_sizes_for(axis); }

  void choose_tiles(bool has_open_warps) {
    OpenChoices choices{.warps = has_open_warps};
    const bool is_shared_out = share_out_ranges();
    const std::vector<AxisChoice> open = axes_;
    const Ints given_order = config_.loop_order;
    choose_sizes();
    for (int axis = 0; axis < std::ssize(axes_); ++axis) keep_columns_cached(axis);
    // A grid of unknown size may well fill the device.
    if (!is_grid_known) return;
    if (config_.loop_splits == 0 && leaves_room() && !is_shared_out) {
      while (trade_for_trips()) {
      }
      share_loops(open);
      // A wide row's cluster reads it once, and a price takes a second read for a hit in L2.
      choices.parts = config_.loop_splits > 0 || (has_open_warps && sharing().splits() &&
                                                  loop_splits_of(function_, config_, target_) == 1);
    }
    if (has_open_warps && config_.num_warps == 0) config_.num_warps = unusual_warps();
    choices.sizes = open_sizes();
    // A price does not see what stays in L2.
    if (target_.language.empty() && config_.loop_order == given_order &&
        (is_shared_out || !has_vague_loop()))
      config_ = cheaper_tiles(*this, config_, choices, target_);
  }

  std::vector<OpenChoices::Size> open_sizes() const {
    constexpr int64_t kLongColumn = 512;
    std::vector<OpenChoices::Size> open;
    for (int axis = 0; axis < std::ssize(axes_); ++axis) {
      const AxisChoice& use = axes_[axis];
      // A column's chunk was chosen before the width of its tile was known.
      const int64_t slot = function_.axes[axis].attributes.integer("reduction_slot", -1);
      if (slot >= 0 && given_chunks_[slot] == 0 && !use.contiguous && use.extent > kLongColumn &&
          can_roll(function_, axis)) {
        const int64_t whole = next_power_of_two(use.extent);
        open.push_back({&Config::reduction_loops, slot, 1, whole, whole});
      }
      if (!use.entry || use.extent == 1 || std::ranges::count(groups_, groups_[axis]) > 1) continue;
      const int64_t most = std::min(function_.axes[axis].attributes.integer("max", INT32_MAX),
                                    next_power_of_two(use.extent));
      // One wave lasts as long as its longest segment, and a price knows only the usual one.
      const int64_t least =
          has_segments(axis) && programs() <= 32 * target_.num_sms ? use.size : use.least;
      open.push_back({&Config::block_sizes, use.entry - config_.block_sizes.data(), least,
                      std::min(most, lanes_for(axis, use.extent)), most});
    }
    return open;
  }

  // Of the tensors whose rows, along this axis, an index of data reaches again and again.
  double revisited_bytes(int axis) const {
    constexpr double kLeastVisits = 4;
    std::map<int64_t, double> tables;
    for (const Site& site : sites_) {
      if (!is_indexed_access(site.op) || site.run != Dim::of_axis(axis) || !site.loops.empty())
        continue;
      const TensorOp tensor(site.op->operand(0));
      double bytes = real(site.bytes);
      for (int dim = 0; dim < tensor.rank(); ++dim)
        bytes *= real(constant_int(tensor.size(dim)).value_or(0));
      if (distinct_bytes(site) >= kLeastVisits * bytes) tables[tensor.alias()] = bytes;
    }
    double total = 0;
    for (const auto& [alias, bytes] : tables) total += bytes;
    return total;
  }

  // Where such tensors outgrow L2, the grid finishes with some of their columns before the next.
  void keep_columns_cached(int number) {
    constexpr int64_t kLineBytes = 128;
    AxisChoice& axis = axes_[number];
    const Attributes& grid = grid_of(function_)->attributes;
    if (!axis.entry || !config_.loop_order.empty() || !grid.has("axes")) return;
    const Ints& tiled = grid.ints("axes");
    const int64_t dim = std::ranges::find(tiled, number) - tiled.begin();
    // A cache that holds half of what is needed still serves many of the visits.
    const double room = 2 * kSm.cache_bytes * real(target_.num_sms);
    const double bytes = revisited_bytes(number);
    if (dim == std::ssize(tiled) || bytes <= room) return;
    const auto site = std::ranges::find(sites_, Dim::of_axis(number), &Site::run);
    const auto fitting = std::bit_floor(static_cast<uint64_t>(real(axis.extent) * room / bytes));
    if (static_cast<int64_t>(fitting) * site->bytes < kLineBytes) return;
    axis.set(std::min(axis.size, static_cast<int64_t>(fitting)));
    config_.loop_order = descending(std::ssize(tiled));
    std::ranges::stable_partition(config_.loop_order, [&](int64_t each) { return each != dim; });
  }

  bool leaves_room() const { return 2 * programs() <= programs_to_fill(function_, target_); }

  const LoopSharing& sharing() const {
    return sharing_ ? *sharing_ : sharing_.emplace(function_, config_, target_);
  }

  void take_sizes(const std::vector<AxisChoice>& axes) {
    axes_ = axes;
    for (AxisChoice& axis : axes_) {
      if (axis.entry) axis.set(axis.size);
    }
  }

  // A few programs wait for memory in each trip. Half the tile along the grid and twice as much
  // along the loops makes twice the programs, with half the trips. Says whether that was done.
  bool trade_for_trips() {
    if (programs() >= 2 * target_.num_sms || sharing().joins()) return false;
    const std::vector<AxisChoice> before = axes_;
    const double seconds = predict(config_).seconds;
    const auto is_free = [&](int64_t i) {
      return axes_[i].entry && std::ranges::count(groups_, groups_[i]) == 1;
    };
    AxisChoice* widest = nullptr;
    bool has_trips = false;
    for (const int64_t i : filtered(ascending(std::ssize(axes_)), is_free)) {
      AxisChoice& axis = axes_[i];
      if (axis.in_grid && (!widest || axis.size > widest->size)) widest = &axis;
      if (!axis.in_loop || axis.pieces() == 1 || 2 * axis.size > axis.most) continue;
      axis.set(2 * axis.size);
      has_trips = true;
    }
    if (has_trips && widest && widest->size % 2 == 0 && widest->size >= 2 * widest->least) {
      widest->set(widest->size / 2);
      if (largest_tile() <= kTileElements && kLeastGain * predict(config_).seconds < seconds)
        return true;
    }
    take_sizes(before);
    return false;
  }

  // Tries the loops in parts, each time with the larger tiles that so many more programs allow.
  void share_loops(const std::vector<AxisChoice>& open) {
    // A config that gives block sizes gets no split that it did not ask for.
    const auto is_given = [&](int64_t i) {
      return function_.axes[i].attributes.has("slot") && !open[i].entry;
    };
    const bool joins = sharing().joins();
    if (!joins &&
        (!sharing().splits() || std::ranges::any_of(ascending(std::ssize(open)), is_given)))
      return;
    double best_seconds = predict(config_).seconds / (joins ? 1 : kLeastGain);
    std::vector<AxisChoice> best = axes_;
    int64_t best_parts = 0;
    for (const int64_t parts : powers_of_two(2, kMostSplits)) {
      take_sizes(open);
      choose_sizes(parts);
      Config config = config_;
      if (!joins) config.loop_splits = parts;
      const double seconds = predict(config).seconds;
      if (shared_trips(config) < parts || seconds >= best_seconds) continue;
      best_seconds = seconds;
      best = axes_;
      best_parts = parts;
    }
    take_sizes(best);
    if (!joins) config_.loop_splits = best_parts;
  }

  int64_t shared_trips(const Config& config) const {
    if (!sharing().loop()) return static_cast<int64_t>(loop_steps(INT32_MAX));
    return sharing().trips(config, sizes());
  }

  Ints sizes() const {
    return mapped(ascending(std::ssize(axes_)),
                  [&](int64_t axis) { return size_of(Dim::of_axis(static_cast<int>(axis))); });
  }

  // The sites count only the trips of loops whose block size the config decides.
  double untuned_trips() const {
    Op* loop = sharing().loop();
    const int64_t axis = loop ? loop->attributes.integer("axis", -1) : -1;
    const bool is_counted = !loop || (axis >= 0 && axes_[axis].in_loop);
    return is_counted ? 1 : real(likely_trips(function_, {loop}, sizes()));
  }

  // The blocks that share each program's loops.
  int64_t parts_of(const Config& config) const {
    if (sharing().needs_workspace(config)) return config.loop_splits;
    const int64_t cluster = loop_splits_of(function_, config, target_);
    if (!sharing().joins() || cluster > 1 || config.loop_splits == 1) return cluster;
    return std::clamp<int64_t>(programs_to_fill(function_, target_) / programs(), 1,
                               shared_trips(config));
  }

  // A further launch, for which each part writes its sums and which reads them all.
  double combining_cycles(int64_t parts) const {
    double bytes = 0;
    for (const Value* sum : sharing().loop() ? sharing().loop()->result_values() : Values{}) {
      bytes += real(elements(sum->type.shape) * bytes_of(sum->dtype()));
    }
    return kSm.launch_cycles + kSm.latency_cycles * (1 + real(parts) / 256) +
           2 * bytes * real(parts * programs()) / real(target_.num_sms) /
               kSm.memory_bytes_per_cycle;
  }

  bool has_wide_row() const {
    return std::ranges::any_of(function_.axes, [](const Axis& axis) {
      return axis.attributes.has("whole") && axis.attributes.integer("size") > kRowElements / 2;
    });
  }

  int64_t usual_threads() const {
    return threads_for(
        {.reduction_loops = config_.reduction_loops, .loop_splits = config_.loop_splits});
  }

  int64_t threads_for(const Config& config) const {
    const auto count = [&](OpKind kind) {
      return std::ranges::count(sites_, kind, [](const Site& site) { return site.op->kind; });
    };
    const TileWork work{largest_tile(), count(OpKind::Load), count(OpKind::Reduce) > 0,
                        loop_splits_of(function_, config, target_) > 1};
    return choose_threads(work, config.num_warps, target_);
  }

  // Memory, instructions and latency overlap, if several blocks share an SM.
  Prediction predict_tiles(const Config& config, int64_t splits) const {
    constexpr double kSectorBytes = 32;
    constexpr double kRunStartBytes = 12;
    constexpr double kThreadInstructions = 40;  // For addresses and masks, in each step.
    constexpr double kReduceInstructions = 20;
    const double threads = real(threads_for(config));
    const double untuned = untuned_trips();
    const double each = std::ceil(real(largest_tile()) / threads);
    // Many 16-bit elements wait for a reduction packed.
    const bool is_packed =
        each > 32 && loop_steps(splits) <= real(splits) &&
        std::ranges::all_of(sites_, [](const Site& site) { return site.bytes <= 2; });
    const double registers = is_packed ? 32 + each / 2 : 24 + 1.2 * each;
    const double fitting = std::floor(real(target_.registers) / (threads * registers));
    const double resident = std::clamp(std::min(fitting, 2048 / threads), 1.0, 32.0);
    const double steps = std::ceil(loop_steps(splits) * untuned / real(splits));

    double bytes = 0;
    double scattered = 0;  // The time that memory loses between short runs, as so many bytes.
    double revisited = 0;  // Bytes of rows that are read again,
    double repeated = 0;   // and of those further reads.
    double instructions = threads * kThreadInstructions * steps;
    for (const Site& site : sites_) {
      const double runs = steps_of(site, splits) * untuned / real(splits);
      const double lanes = real(elements(site.shape));
      const double run = real(site.bytes * (site.run ? size_of(*site.run) : 1));
      if (site.bytes > 0) bytes += runs * lanes * real(site.bytes) * (1 + kSectorBytes / run);
      if (site.bytes > 0)
        scattered += distinct_bytes(site) * kRunStartBytes / std::max(run, kSectorBytes);
      const double once = steps_of(site, INT32_MAX) * untuned / real(splits);
      if (runs > once) revisited += once * lanes * real(site.bytes);
      repeated += (runs - once) * lanes * real(site.bytes);
      instructions += runs * std::max(lanes / (site.bytes > 0 ? 4 : 1), threads);
      if (site.op->is(OpKind::Reduce)) instructions += threads * kReduceInstructions;
    }
    const double blocks = real(ceil_div(programs() * splits, target_.num_sms));
    const bool stays_cached = std::min(blocks, resident) * revisited <= kSm.cache_bytes;
    const double again =
        blocks * repeated / (stays_cached ? kSm.cache_bytes_per_cycle : kSm.memory_bytes_per_cycle);
    const double gaps = scattered / real(target_.num_sms) / kSm.memory_bytes_per_cycle;
    const double wait = steps * kSm.latency_cycles + (splits > 1 ? kSm.cluster_cycles : 0);
    double cycles =
        overlapped({memory_cycles() + gaps + again, blocks * bytes / kSm.cache_bytes_per_cycle,
                    blocks * instructions / kSm.cuda_cores, std::ceil(blocks / resident) * wait});
    cycles *= 1 + 0.25 / (resident * resident);
    cycles *= 1 + 0.02 * doublings_between(threads_for(config), usual_threads());
    cycles *= (1 + 0.01 * doublings_between(splits, 1)) * (config.persistent == true ? 1.03 : 1);
    Prediction made{.seconds = cycles / kSm.cycles_per_second,
                    .pressure = registers / std::min(real(target_.registers) / threads, 255.0)};
    made.set_ignored(Key::Persistent, config.persistent == true && blocks <= resident);
    return made;
  }

  mutable std::optional<LoopSharing> sharing_;  // Once there are block sizes.
};

}  // namespace

std::unique_ptr<GpuModel> make_gpu_tile_model(const Function& traced, Config& config,
                                              const Target& target) {
  return std::make_unique<GpuTileModel>(traced, config, target);
}

}  // namespace tile
