// The first tiles for Triton, and what a search may try.
#pragma once

#include <memory>

#include "codegen/tune/cost_model.h"

namespace tile {

// The native backend's tiles, in powers of two.
void choose_triton_tiles(const Function& traced, Config& config, const Target& target);

std::unique_ptr<CostModel> make_triton_model(const Function& traced, Config& config,
                                             const Target& target);

}  // namespace tile
