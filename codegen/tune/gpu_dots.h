#pragma once

#include <map>

#include "codegen/tune/gpu_model.h"
#include "codegen/tune/gpu_price.h"

namespace tile {

// For kernels with dots. A prediction runs the passes and prices their schedule, which takes about
// a millisecond. An estimate looks only at the tiles, and says which configs are worth that.
class GpuDotModel final : private GuessedFunction, public GpuModel {
 public:
  GpuDotModel(const Function& traced, Config& config, const Target& target);

  std::vector<Knob> knobs() const override;
  Prediction estimate(const Config& config) override;
  Prediction predict(const Config& config) override;

  // These are in gpu_defaults.cpp.
  void choose() override;
  void choose_every_key() override;

 private:
  // Ops whose tiles have one shape, and that run equally often.
  struct Batch {
    Site site;
    std::optional<Dim> depth;  // If they are dots.
    double repeats = 1;        // By the loops whose trips no config changes.
    double bytes = 0;          // Of an element that each moves or multiplies, added up.
    double count = 0;
  };

  void add_to_batch(const Site& site);
  Ints sizes_for(int axis) const override;
  Prediction priced(Config config);
  bool is_given(const Knob& knob) const;
  bool sizes_axis(const Knob& knob, const std::function<bool(size_t)>& test) const;
  Config lined_up(Config config) const;
  void choose_among(const std::vector<Key>& keys, double cost_of_split);
  std::vector<Knob> open_knobs(const std::vector<Key>& keys) const;

  Target machine_;  // As our own passes drive it.
  std::vector<Batch> batches_;
  Ints joined_;  // The axes of inner loops whose trips are independent.
  std::map<Ints, std::vector<std::pair<Config, Prediction>>> priced_;  // By the block sizes.
};

}  // namespace tile
