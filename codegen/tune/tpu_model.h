#pragma once

#include "codegen/tune/cost_model.h"

namespace tile::pallas {

// Offers only block sizes that fill the TPU's registers, since any other makes each program hold
// the whole dimension.
class TpuModel final : public CostModel {
 public:
  TpuModel(const Function& function, Config& config, const Target& target);

  void choose_defaults();
  std::vector<Knob> knobs() const override { return tiling_knobs(); }
  Prediction predict(const Config& config) override;

 private:
  Ints sizes_for(int axis) const override;
  void roll_wide_rows();
  double window_bytes(const Site& site) const;
  double memory_bytes() const;

  Ints tilings_;  // For each axis, what its block size should be a multiple of.
};

}  // namespace tile::pallas
