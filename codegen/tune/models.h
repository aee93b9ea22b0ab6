// Each backend's first pick and cost model.
#pragma once

#include <memory>

#include "codegen/tune/cost_model.h"

namespace tile {

// Fills every entry of block_sizes and reduction_loops that an axis of the function refers to and
// `given` leaves open, and may split its loops. Other keys are picked only if the function
// `is_alone`, since all top-level loops of a spec have those in common.
Config complete_config(const Function& function, Config given, const Target& target,
                       bool is_alone = true);

// Whether that has a choice to make for a GPU's dots, which takes some tens of milliseconds.
bool prices_schedules(const Function& function, const Config& given, const Target& target,
                      bool is_alone);

// The model keeps all three.
std::unique_ptr<CostModel> make_cost_model(const Function& function, Config& config,
                                           const Target& target);

}  // namespace tile
