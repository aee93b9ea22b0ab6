// Each backend's first pick and cost model.
#pragma once

#include <memory>
#include <span>

#include "codegen/tune/cost_model.h"

namespace tile {

// Fills every entry of block_sizes and reduction_loops that an axis of these functions refers to
// and `given` leaves open. The functions are the top-level loops of one spec.
Config complete_config(std::span<const Function* const> functions, Config given,
                       const Target& target);

// Whether that has a choice to make for a GPU's dots, which takes some tens of milliseconds.
bool prices_schedules(std::span<const Function* const> functions, const Config& given,
                      const Target& target);

// The model keeps all three.
std::unique_ptr<CostModel> make_cost_model(const Function& function, Config& config,
                                           const Target& target);

}  // namespace tile
