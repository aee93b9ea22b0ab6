// mma.sync and MFMA. The tables follow the PTX ISA and AMD's matrix instruction calculator, and
// share nothing with the compiler's layouts, so that each checks the other.
#pragma once

#include <string_view>

#include "csrc/simulator/shim/tile_machine.h"
#include "csrc/simulator/team.h"

namespace tile::sim {

// Each thread of the warp calls these, and its `d` holds the result when they return.
void mma_sync(Team& warp, const WarpDotCall& call);
void mfma(Team& wave, std::string_view arch, const WarpDotCall& call);

}  // namespace tile::sim
