#include "codegen/tune/cost_model.h"

#include <bit>

#include "codegen/passes/passes.h"

namespace tile {

std::vector<Knob> CostModel::tiling_knobs() const {
  constexpr int64_t kLeastChunk = 256;
  std::vector<Knob> knobs;
  for (int i = 0; i < std::ssize(axes_); ++i) {
    const Attributes& facts = function_.axes[i].attributes;
    const AxisChoice& axis = axes_[i];
    if (facts.has("slot")) {
      Knob& knob = knobs.emplace_back(Key::BlockSize, facts.integer("slot"), Ints{}, axis.size);
      for (const int64_t size : sizes_for(i)) {
        const bool is_odd = facts.flag("power_of_two") && !std::has_single_bit<uint64_t>(size);
        if (size < axis.least || size > axis.most || is_odd) continue;
        knob.values.push_back(size);
        if (size >= axis.extent) break;
      }
    } else if (facts.has("reduction_slot") && can_roll(function_, i)) {
      const int64_t slot = facts.integer("reduction_slot");
      Knob& knob = knobs.emplace_back(Key::ReductionLoop, slot, Ints{Config::kWhole},
                                      config_.reduction_loops[slot]);
      for (const int64_t size : sizes_for(i)) {
        if (size < facts.integer("size") && (axis.in_dot() || size >= kLeastChunk))
          knob.values.push_back(size);
      }
    }
  }
  if (!swapped_order(function_).empty()) knobs.push_back({Key::LoopOrder, 0, {0, 1}, 0});
  return knobs;
}

Ints CostModel::powers_of_two(int64_t low, int64_t high) {
  Ints values;
  for (int64_t value = low; value <= high; value *= 2) values.push_back(value);
  return values;
}

bool CostModel::is_batch(size_t axis) const {
  return std::ranges::any_of(dots_, [&](const Op* dot) {
    const Shape& shape = dot->result()->type.shape;
    return std::count(shape.begin(), shape.end() - 2, Dim::of_axis(static_cast<int>(axis))) > 0;
  });
}

bool CostModel::is_reordered(const Config& config) const {
  return read({.key = Key::LoopOrder}, function_, config) == 1;
}

}  // namespace tile
