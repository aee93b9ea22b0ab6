// What is picked for Triton where a config is silent, and what a search may try.
#pragma once

#include <memory>

#include "codegen/tune/cost_model.h"

namespace tile {

// Of a dot whose operands have this many bytes, as Triton demands it.
constexpr int64_t least_depth(int64_t bytes) { return bytes == 1 ? 32 : 16; }

// The native backend's tiles, in powers of two.
void choose_triton_tiles(const Function& traced, Config& config, const Target& target);

// For a specialised function: fills the rest, and lowers what would not fit.
Config settle_choices(const Function& function, Config config, const Target& target);

// Limits a thread to {most_registers}, where the tiles of chained dots are so small that a second
// program then fits on the SM. Left alone, ptxas takes a few too many.
void leave_room_for_two(Function& function, const Config& config, const Target& target);

std::unique_ptr<CostModel> make_triton_model(const Function& traced, Config& config,
                                             const Target& target);

}  // namespace tile
