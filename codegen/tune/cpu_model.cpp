#include "codegen/tune/backends.h"

#include <cmath>

#include "codegen/machine/rates.h"
#include "codegen/tune/cpu_dots.h"

namespace tile {
namespace {

constexpr double kElementBytes = 4;
constexpr double kMostScratchBytes = 32 << 20;

class CpuModel final : public CostModel {
 public:
  using CostModel::CostModel;

  std::vector<Knob> knobs() const override { return tiling_knobs(); }

  Prediction predict(const Config& config) override {
    resize(config);
    const auto count = static_cast<double>(programs());
    double cycles = count * kCore.program_cycles;
    for (const Site& site : sites_) cycles += cycles_of(site);
    // Threads run unevenly, so the last of them ends alone.
    const auto waves = static_cast<double>(ceil_div(programs(), target_.cpu_threads));
    const double tail = target_.cpu_threads > 1 && programs() > 1 ? 0.25 : 0;
    cycles *= (waves + tail) / count * cache_penalty() * (is_reordered(config) ? 1.03 : 1);
    return {.seconds = cycles / kCore.cycles_per_second,
            .pressure = static_cast<double>(largest_tile()) * kElementBytes / kMostScratchBytes};
  }

 private:
  Ints sizes_for(int axis) const override {
    if (axes_[axis].in_dot()) return {8, 16, 32, 64, 96, 128, 192, 256, 384, 512, 1024, 2048};
    return powers_of_two(1, 1 << 17);
  }

  // On average. Loops stop at the last live lane, so padding costs nothing.
  double live_size(const Dim& dim) const {
    const double extent = extent_of({dim});
    return extent / std::ceil(extent / static_cast<double>(size_of(dim)));
  }

  // In the whole grid.
  double cycles_of(const Site& site) const {
    const double lanes = static_cast<double>(target_.vector_bytes) / kElementBytes;
    const double runs = static_cast<double>(programs()) * steps_of(site);
    double live = 1;
    for (const Dim& dim : site.shape) live *= live_size(dim);
    const double row = live_size(site.shape.back());
    const double vectors = live / row * std::ceil(row / lanes);
    if (site.op->is(OpKind::Dot)) {
      // Two multiplications in each cycle. The accumulator is loaded and stored around them.
      const double depth = live_size(site.op->operand(0)->type.shape.back());
      const double rows = live_size(site.shape[site.shape.size() - 2]);
      const bool takes_pairs = cpu::takes_pairs(target_, site.op);
      const double speedup = takes_pairs ? cpu_unit(target_.matrix_unit).speedup : 1;
      const double packing = (2 / rows + lanes / row) / (takes_pairs ? 2 : 1);
      return runs * vectors * (depth / 2 * (1 / speedup + packing) + 4);
    }
    const double issued = runs * (vectors / 2 + live / row + kCore.step_cycles);
    if (site.bytes == 0) return issued;
    const auto element = static_cast<double>(site.bytes);
    const double moved = runs * live * element;
    const double fetched = std::min(moved, distinct_bytes(site));
    const double run = site.run ? live_size(*site.run) : 1;
    const bool is_unbroken = site.run && (site.shape.size() == 1 || run >= extent_of({*site.run}));
    const double jumps = is_unbroken ? 1 : 1 + kCore.run_start_bytes / (run * element);
    return issued + jumps * (fetched / kCore.memory_bytes_per_cycle +
                             (moved - fetched) / kCore.cache_bytes_per_cycle);
  }

  double cache_penalty() const {
    double bytes = dots_.empty() ? static_cast<double>(largest_tile()) * kElementBytes : 0;
    for (const Op* dot : dots_) {
      bytes += static_cast<double>(reused_bytes(target_, dot, elements(dot->operand(1)->type.shape),
                                                elements(dot->result()->type.shape)));
    }
    const int64_t room = dots_.empty() ? target_.cache_bytes : room_for_dots(target_);
    const double overflow = std::max(std::log2(bytes / static_cast<double>(room)), 0.0);
    return (dots_.empty() && bytes > kCore.first_cache_bytes ? 1.04 : 1) + 0.15 * overflow;
  }
};

}  // namespace

OwnedModel make_cpu_model(const Function& traced, Config& config, const Target& target) {
  return std::make_unique<CpuModel>(traced, config, target);
}

}  // namespace tile
