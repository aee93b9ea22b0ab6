#include "codegen/tune/backends.h"

#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/legalize/triton/choices.h"
#include "codegen/tune/source_model.h"

namespace tile {
namespace {

constexpr int64_t kLeastLargeChunks = 4;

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
class TritonModel final : public SourceModel {
 public:
  using SourceModel::SourceModel;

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
    if (target_.dialect == Dialect::Hip) knobs.push_back({Key::WavesPerEu, 0, {1, 2, 3, 4}, 0});
    if (!has_dots) return knobs;
    if (target_.matrix_unit == MatrixUnit::Mfma)
      knobs.push_back({Key::MatrixInstrNonkdim, 0, {16, 32}, 0});
    knobs.push_back({Key::Persistent, 0, {0, 1}, 0});
    if (dots_.size() == 1) knobs.push_back({Key::L2Grouping, 0, {1, 4, 16}, kUsualGrouping});
    return knobs;
  }

  Prediction predict(const Config& config) override {
    return with_own_choices(SourceModel::predict(tiles_of(config)), config);
  }
  Prediction estimate(const Config& config) override {
    return with_own_choices(SourceModel::estimate(tiles_of(config)), config);
  }

 private:
  Config tiles_of(const Config& config) const {
    Config tiles{config.block_sizes, config.reduction_loops, config.loop_order};
    if (dots_.empty()) tiles.num_warps = config.num_warps;
    return tiles;
  }

  Prediction with_own_choices(Prediction made, const Config& config) const {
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

OwnedModel make_triton_model(const Function& traced, Config& config, const Target& target) {
  return std::make_unique<TritonModel>(traced, config, target);
}

}  // namespace tile
