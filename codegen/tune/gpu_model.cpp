#include "codegen/tune/gpu_model.h"

#include <cmath>

#include "codegen/gpu/schedule/resources.h"
#include "codegen/gpu/schedule/rows/wide_rows.h"
#include "codegen/machine/rates.h"
#include "codegen/tune/backends.h"

namespace tile {
namespace {

std::unique_ptr<GpuModel> model_for(const Function& traced, Config& config, const Target& target) {
  const auto make = has_op(*traced.body, OpKind::Dot) ? make_gpu_dot_model : make_gpu_tile_model;
  return make(traced, config, target);
}

}  // namespace

double doublings_between(int64_t a, int64_t b) { return std::abs(std::log2(real(a) / real(b))); }

double overlapped(std::initializer_list<double> cycles) {
  double sum = 0;
  for (const double each : cycles) sum += std::pow(each, 4);
  return std::pow(sum, 0.25);
}

GpuModel::GpuModel(const Function& function, Config& config, const Target& target)
    : CostModel(function, config, target), given_chunks_(config.reduction_loops) {
  chunk_wide_rows(*this, target);
}

std::vector<Knob> GpuModel::common_knobs(bool starts_persistent) const {
  std::vector<Knob> knobs = tiling_knobs();
  knobs.push_back({Key::Persistent, 0, {0, 1}, starts_persistent});
  const bool may_loop =
      std::ranges::any_of(axes_, &AxisChoice::in_loop) ||
      std::ranges::any_of(knobs, [](const Knob& knob) { return knob.key == Key::ReductionLoop; });
  if (may_loop) {
    Config open = config_;
    open.loop_splits = 0;
    knobs.push_back({Key::LoopSplits, 0, powers_of_two(1, target_.max_cluster),
                     loop_splits_of(function_, open, target_)});
  }
  return knobs;
}

Ints GpuModel::plain_sizes_for(int axis) const {
  Ints sizes = powers_of_two(1, kRowElements);
  // Chunks that spread a wide row evenly over a cluster.
  const Attributes& facts = function_.axes[axis].attributes;
  for (const int64_t blocks : powers_of_two(2, facts.has("whole") ? target_.max_cluster : 1)) {
    const int64_t chunk = round_up(ceil_div(facts.integer("size"), blocks), 1024);
    if (chunk > kTileElements && chunk < kRowElements) sizes.push_back(chunk);
  }
  std::ranges::sort(sizes);
  return sizes;
}

double GpuModel::loop_steps(int64_t splits) const {
  double steps = 1;
  for (const Site& site : sites_) {
    if (site.bytes > 0) steps = std::max(steps, steps_of(site, splits));
  }
  return steps;
}

double GpuModel::memory_cycles() const {
  double bytes = 0;
  for (const Site& site : sites_) bytes += distinct_bytes(site);
  return bytes / kSm.memory_bytes_per_cycle / real(target_.num_sms);
}

Prediction GpuModel::finished(Prediction made, const Config& config) const {
  if (config.l2_grouping > 0)
    made.seconds *= 1 + 0.005 * doublings_between(config.l2_grouping, kDefaultGrouping);
  if (is_reordered(config)) made.seconds *= 1.03;
  made.seconds += kSm.launch_cycles / kSm.cycles_per_second;
  return made;
}

void choose_gpu_defaults(const Function& traced, Config& config, const Target& target) {
  model_for(traced, config, target)->choose();
}

void choose_gpu_config(const Function& traced, Config& config, const Target& target) {
  model_for(traced, config, target)->choose_every_key();
}

OwnedModel make_gpu_model(const Function& traced, Config& config, const Target& target) {
  return model_for(traced, config, target);
}

}  // namespace tile
