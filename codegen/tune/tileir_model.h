#pragma once

#include "codegen/tune/source_model.h"

namespace tile {

// Offers only powers of two. Any other block size would leave the tiles of its tensors off their
// grid.
class TileIrModel final : public SourceModel {
 public:
  using SourceModel::SourceModel;

  std::vector<Knob> knobs() const override { return tiling_knobs(); }

 private:
  Ints sizes_for(int axis) const override {
    if (is_batch(axis)) return {1};
    return axes_[axis].in_dot() ? powers_of_two(16, 256) : powers_of_two(1, 16384);
  }
};

}  // namespace tile
