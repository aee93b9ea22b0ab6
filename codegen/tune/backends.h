// What each backend gives to its row in models.cpp.
#pragma once

#include <memory>

#include "codegen/tune/cost_model.h"

namespace tile {

// These fill the open block sizes and reduction loops of the axes, for which there is room.
void choose_cpu_defaults(const Function& traced, Config& config, const Target& target);
void choose_gpu_defaults(const Function& traced, Config& config, const Target& target);
void choose_tpu_defaults(const Function& traced, Config& config, const Target& target);
// The native backend's tiles, in powers of two.
void choose_triton_tiles(const Function& traced, Config& config, const Target& target);

// Also other keys, for the only function of a spec whose config gives no size.
void choose_gpu_config(const Function& traced, Config& config, const Target& target);

using OwnedModel = std::unique_ptr<CostModel>;
OwnedModel make_cpu_model(const Function& traced, Config& config, const Target& target);
OwnedModel make_gpu_model(const Function& traced, Config& config, const Target& target);
OwnedModel make_tpu_model(const Function& traced, Config& config, const Target& target);
OwnedModel make_triton_model(const Function& traced, Config& config, const Target& target);

}  // namespace tile
