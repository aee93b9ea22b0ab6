#pragma once

#include "codegen/tune/cost_model.h"

namespace tile {

class CpuModel final : public CostModel {
 public:
  CpuModel(const Function& function, Config& config, const Target& target)
      : CostModel(function, config, target) {}

  std::vector<Knob> knobs() const override { return tiling_knobs(); }
  Prediction predict(const Config& config) override;

 private:
  Ints sizes_for(int axis) const override;
  double live_size(const Dim& dim) const;
  double cycles_of(const Site& site) const;
  double cache_penalty() const;
};

}  // namespace tile
