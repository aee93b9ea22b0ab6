#include "codegen/tune/backends.h"

#include "codegen/legalize/pallas/windows.h"
#include "codegen/machine/rates.h"
#include "codegen/passes/passes.h"

namespace tile {
namespace {

// A hundred or so registers: enough to outlast the start of a program, and quick to compile.
constexpr int64_t kTileElements = 1 << 17;
constexpr int64_t kDotSide = 512;
constexpr int64_t kWidestRow = 8192;

// Offers only block sizes that fill the TPU's registers, since any other makes each program hold
// the whole dimension.
class TpuModel final : public CostModel {
 public:
  TpuModel(const Function& function, Config& config, const Target& target)
      : CostModel(function, config, target), tilings_(axes_.size(), 1) {
    walk(*function.body, [&](Op* op) {
      if (!is_box_access(op)) return;
      const BoxAccess box{op};
      const Shape& shape = box.value()->type.shape;
      const bool is_vector = std::ranges::count_if(shape, &Dim::is_axis) == 1;
      for (int i = 0; i < box.rank(); ++i) {
        const int64_t behind = box.tensor().rank() - 1 - box.dims()[i];
        if (!shape[i].is_axis() || box.dims()[i] < 0 || behind > 1) continue;
        // The block of a vector may stand upright.
        const bool is_upright = behind == 1 || (is_vector && axes_[shape[i].axis].in_grid);
        int64_t& tiling = tilings_[shape[i].axis];
        tiling = std::max(tiling, is_upright ? pallas::kSublanes : pallas::kLanes);
      }
    });
    for (size_t i = 0; i < axes_.size(); ++i) {
      if (axes_[i].in_dot()) tilings_[i] = std::max(tilings_[i], pallas::kSublanes);
    }
  }

  void choose_defaults() {
    for (size_t i = 0; i < axes_.size(); ++i) {
      if (axes_[i].entry) axes_[i].set(tilings_[i]);
    }
    roll_wide_rows();
    grow_tiles([&](int i) {
      const bool is_small =
          axes_[i].in_dot() ? axes_[i].size < kDotSide : 2 * largest_tile_with(i) <= kTileElements;
      return is_small && 2 * memory_bytes() <= static_cast<double>(target_.shared_bytes);
    });
  }

  std::vector<Knob> knobs() const override { return tiling_knobs(); }

  Prediction predict(const Config& config) override {
    resize(config);
    double copying = 0;
    double computing = 0;
    for (const Site& site : sites_) {
      copying += window_bytes(site) / kTpu.bytes_per_second;
      const auto lanes = static_cast<double>(elements(site.shape));
      const double seconds =
          site.op->is(OpKind::Dot)
              ? lanes * static_cast<double>(size_of(site.op->operand(0)->type.shape.back())) /
                    kTpu.products_per_second
              : lanes / kTpu.elements_per_second;
      computing += steps_of(site) * (seconds + kTpu.trip_seconds);
    }
    // Only the first program's copies have no work to hide behind.
    const double each = std::max(copying, computing) + kTpu.program_seconds;
    Prediction made{.seconds = copying + static_cast<double>(programs()) * each,
                    .pressure = memory_bytes() / static_cast<double>(target_.shared_bytes)};
    made.set_ignored(Key::LoopOrder, is_reordered(config));
    return made;
  }

 private:
  void roll_wide_rows() {
    for (int i = 0; i < std::ssize(axes_); ++i) {
      const Attributes& facts = function_.axes[i].attributes;
      if (!facts.has("reduction_slot")) continue;
      int64_t& chunk = config_.reduction_loops[facts.integer("reduction_slot")];
      const int64_t widest = axes_[i].in_dot() ? kDotSide : kWidestRow;
      if (chunk == 0)
        chunk = axes_[i].size > widest && can_roll(function_, i) ? widest : Config::kWhole;
      if (chunk > 0) axes_[i].size = std::min(axes_[i].size, chunk);
    }
  }

  Ints sizes_for(int axis) const override { return powers_of_two(tilings_[axis], kTileElements); }

  // Whatever the grid does not cut, a program holds whole.
  double window_bytes(const Site& site) const {
    auto bytes = static_cast<double>(site.bytes);
    for (const Dim& dim : site.shape) {
      const auto size = static_cast<double>(size_of(dim));
      bytes *= dim.is_axis() && axes_[dim.axis].in_grid ? size : std::max(size, extent_of({dim}));
    }
    return bytes;
  }

  double memory_bytes() const {
    auto bytes = static_cast<double>(pallas::kLiveTiles * largest_tile() * bytes_of(DType::F32));
    for (const Site& site : sites_) bytes += 2 * window_bytes(site);
    return bytes;
  }

  Ints tilings_;  // For each axis, what its block size should be a multiple of.
};

}  // namespace

void choose_tpu_defaults(const Function& traced, Config& config, const Target& target) {
  TpuModel(traced, config, target).choose_defaults();
}

OwnedModel make_tpu_model(const Function& traced, Config& config, const Target& target) {
  return std::make_unique<TpuModel>(traced, config, target);
}

}  // namespace tile
