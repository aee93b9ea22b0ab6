// The first pick and the cost model of a GPU's kernels that have no dot.
#include <algorithm>
#include <cmath>

#include "codegen/gpu/schedule/resources.h"
#include "codegen/gpu/schedule/rows/wide_rows.h"
#include "codegen/machine/rates.h"
#include "codegen/tune/gpu_tile_sizes.h"

namespace tile {
namespace {

class GpuTileModel final : public GpuTileSizes {
 public:
  using GpuTileSizes::GpuTileSizes;

  void choose() override { choose_sizes(); }

  std::vector<Knob> knobs() const override {
    std::vector<Knob> knobs = common_knobs(false);
    knobs.push_back({Key::Warps, 0, powers_of_two(1, target_.max_threads / target_.warp_size),
                     usual_threads() / target_.warp_size});
    return knobs;
  }

  Prediction predict(const Config& config) override {
    resize(config);
    const int64_t splits = loop_splits_of(function_, config, target_);
    Prediction made = predict_tiles(config, splits);
    // A split pays while SMs are idle, or for a row that is too wide for one block.
    const bool may_pay = programs() < target_.num_sms || has_wide_row();
    made.set_ignored(Key::Persistent, config.persistent.has_value() && splits > 1);
    made.set_ignored(Key::LoopSplits,
                     splits > 1 && (loop_steps(INT32_MAX) < real(splits) || !may_pay));
    return finished(made, config);
  }

 private:
  Ints sizes_for(int axis) const override { return plain_sizes_for(axis); }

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
    constexpr double kThreadInstructions = 40;  // For addresses and masks, in each step.
    constexpr double kReduceInstructions = 20;
    const double threads = real(threads_for(config));
    const double each = std::ceil(real(largest_tile()) / threads);
    // Many 16-bit elements wait for a reduction packed.
    const bool is_packed =
        each > 32 && loop_steps(splits) <= real(splits) &&
        std::ranges::all_of(sites_, [](const Site& site) { return site.bytes <= 2; });
    const double registers = is_packed ? 32 + each / 2 : 24 + 1.2 * each;
    const double fitting = std::floor(real(target_.registers) / (threads * registers));
    const double resident = std::clamp(std::min(fitting, 2048 / threads), 1.0, 32.0);
    const double steps = std::ceil(loop_steps(splits) / real(splits));

    double bytes = 0;
    double revisited = 0;  // Bytes of rows that are read again,
    double repeated = 0;   // and of those further reads.
    double instructions = threads * kThreadInstructions * steps;
    for (const Site& site : sites_) {
      const double runs = steps_of(site, splits) / real(splits);
      const double lanes = real(elements(site.shape));
      const double run = real(site.bytes * (site.run ? size_of(*site.run) : 1));
      if (site.bytes > 0) bytes += runs * lanes * real(site.bytes) * (1 + kSectorBytes / run);
      const double once = steps_of(site, INT32_MAX) / real(splits);
      if (runs > once) revisited += once * lanes * real(site.bytes);
      repeated += (runs - once) * lanes * real(site.bytes);
      instructions += runs * std::max(lanes / (site.bytes > 0 ? 4 : 1), threads);
      if (site.op->is(OpKind::Reduce)) instructions += threads * kReduceInstructions;
    }
    const double blocks = real(ceil_div(programs() * splits, target_.num_sms));
    const bool stays_cached = std::min(blocks, resident) * revisited <= kSm.cache_bytes;
    const double again =
        blocks * repeated / (stays_cached ? kSm.cache_bytes_per_cycle : kSm.memory_bytes_per_cycle);
    const double wait = steps * kSm.latency_cycles + (splits > 1 ? kSm.cluster_cycles : 0);
    double cycles =
        overlapped({memory_cycles() + again, blocks * bytes / kSm.cache_bytes_per_cycle,
                    blocks * instructions / kSm.cuda_cores, std::ceil(blocks / resident) * wait});
    cycles *= 1 + 0.25 / (resident * resident);
    cycles *= 1 + 0.02 * doublings_between(threads_for(config), usual_threads());
    cycles *= (1 + 0.01 * doublings_between(splits, 1)) * (config.persistent == true ? 1.03 : 1);
    Prediction made{.seconds = cycles / kSm.cycles_per_second,
                    .pressure = registers / std::min(real(target_.registers) / threads, 255.0)};
    made.set_ignored(Key::Persistent, config.persistent == true && blocks <= resident);
    return made;
  }
};

}  // namespace

std::unique_ptr<GpuModel> make_gpu_tile_model(const Function& traced, Config& config,
                                              const Target& target) {
  return std::make_unique<GpuTileModel>(traced, config, target);
}

}  // namespace tile
