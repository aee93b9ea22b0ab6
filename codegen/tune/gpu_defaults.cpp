#include "codegen/tune/backends.h"

#include <algorithm>
#include <utility>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/schedule/resources.h"
#include "codegen/gpu/schedule/rows/wide_rows.h"
#include "codegen/tune/gpu_dots.h"

namespace tile {
namespace {

// The bytes by which tiles do not fit, and then the cycles that the grid takes.
using Cost = std::pair<int64_t, double>;

// Keeps to usual sizes. The search starts here, and goes further.
class Chooser : public GpuDotModel {
 public:
  using GpuDotModel::GpuDotModel;

  void choose() override {
    try_dot_sizes(0);
    axes_ = best_;
    if (best_splits_ > 1 && config_.loop_splits == 0) config_.loop_splits = best_splits_;
    for (AxisChoice& axis : axes_) {
      if (axis.entry) axis.set(axis.size);
    }
  }

 private:
  Ints candidates(const AxisChoice& axis) const {
    if (!axis.entry || !axis.in_dot()) return {axis.size};
    if (uses_warp_units()) {
      if (!axis.dot_inner) return {128, 64, 32, 16};
      return axis.dot_rows || axis.dot_columns ? Ints{64, 32, 16} : Ints{64, 32};
    }
    if (!on_wgmma(dots_[0])) return axis.dot_inner ? Ints{32, 16, 4} : Ints{64, 32, 16, 4};
    // Transposing an operand costs the same however many rows it serves.
    if (axis.dot_rows)
      return transposes_right_operand(dots_[0]) ? Ints{64, 128, 192, 256} : Ints{64, 128, 192};
    if (!axis.dot_columns) {
      const int64_t bytes = bytes_of(dots_[0]->operand(0)->dtype());
      return bytes == 1 ? Ints{128} : Ints{128 / bytes, 256 / bytes};
    }
    return axis.dot_inner ? Ints{128, 64, 32} : Ints{256, 224, 192, 160, 128, 96, 64, 32, 16};
  }

  void try_dot_sizes(size_t next) {
    if (next == axes_.size()) {
      for (const int64_t splits : split_candidates()) {
        const Cost cost = uses_wgmma() ? estimate_for_wgmma(splits) : estimate_cost();
        if (cost >= best_cost_) continue;
        best_cost_ = cost;
        best_ = axes_;
        best_splits_ = splits;
      }
      return;
    }
    for (const int64_t size : is_batch(next) ? Ints{1} : candidates(axes_[next])) {
      if (axes_[next].entry) {
        if (function_.axes[next].attributes.flag("power_of_two") && power_of_two_in(size) != size)
          continue;
        axes_[next].set(size);
      }
      try_dot_sizes(next + 1);
    }
  }

  // Split-K, for a program that is one loop of dots which only accumulate. A config that gives
  // block sizes gets no split that it did not ask for.
  Ints split_candidates() const {
    const auto accumulates = [&](const Op* dot) {
      const Op* loop = dot->parent->parent;
      return loop->is(OpKind::For) && loop->parent->parent->is(OpKind::Grid) &&
             !comes_from_dot(dot->operand(0)) && !comes_from_dot(dot->operand(1));
    };
    if (config_.loop_splits > 0) return {std::min(config_.loop_splits, target_.max_cluster)};
    if (!uses_wgmma() || std::ranges::none_of(axes_, &AxisChoice::entry) || config_.multicast > 1 ||
        !std::ranges::all_of(dots_, accumulates)) {
      return {1};
    }
    return powers_of_two(1, target_.max_cluster);
  }

  Cost estimate_for_wgmma(int64_t splits) const {
    const DotStep step = dot_step(Config{});
    // An epilogue needs room beside sums that are all carried to it.
    const int64_t most = step.warpgroups == kMostWarpgroups ? 128 : step.between > 0 ? 208 : 176;
    const int64_t registers = step.registers - most;
    const int64_t bytes = step.least_shared + kStagingBytes - target_.shared_bytes;
    return {std::max<int64_t>(registers, 0) * 1024 + std::max<int64_t>(bytes, 0),
            beside_memory(wgmma_cycles(step, splits, fitting_stages(step)))};
  }

  Cost estimate_cost() const {
    // Beside the tiles, a warp holds pieces of the operands, and their addresses.
    const int64_t registers = !uses_warp_units() ? 180 : target_.has_async_copy ? 192 : 144;
    const int64_t scratch = uses_warp_units() ? 2048 : 16384;
    const DotStep step = dot_step(Config{});
    const int64_t excess = std::max<int64_t>(step.registers - registers, 0) * 1024 +
                           std::max<int64_t>(step.least_shared + scratch - target_.shared_bytes, 0);
    return {excess, dot_cycles(step, 1)};
  }

  std::vector<AxisChoice> best_;
  int64_t best_splits_ = 1;
  Cost best_cost_{INT64_MAX, 0};
};

}  // namespace

std::unique_ptr<GpuModel> make_gpu_dot_model(const Function& traced, Config& config,
                                             const Target& target) {
  return std::make_unique<Chooser>(traced, config, target);
}

}  // namespace tile
