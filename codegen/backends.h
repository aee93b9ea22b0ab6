// Hands each question to the backend that the target belongs to.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "codegen/config/config.h"
#include "codegen/machine/target.h"
#include "codegen/passes/passes.h"
#include "codegen/print/python/language.h"

namespace tile {

// Null for a native target.
const SourceLanguage* language_of(const Target& target);

Target source_target(std::string_view language, std::string_view arch);

// Fills every entry of block_sizes and reduction_loops that an axis of these functions refers to
// and `given` leaves open. The functions are the top-level loops of one spec.
Config complete_config(std::span<const Function* const> functions, Config given,
                       const Target& target);

// The model keeps all three.
std::unique_ptr<CostModel> make_cost_model(const Function& function, Config& config,
                                           const Target& target);

// The lanes that the target gives an axis: at least its block size.
int64_t lanes_for(const AxisUse& use, const Target& target);

}  // namespace tile
