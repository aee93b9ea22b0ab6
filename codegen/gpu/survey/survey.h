// The parts of read_schedule.
#pragma once

#include <unordered_map>

#include "codegen/gpu/survey/footprints.h"
#include "codegen/gpu/survey/schedule.h"

namespace tile {

// One access, and what it takes of the memory system each time.
struct Traffic {
  Schedule::Access access;
  double bytes = 0;         // That are inside the tensor.
  double sector_bytes = 0;  // With the rest of each sector that they lie in.
  double requests = 0;      // To L2.
  double instructions = 0;
  double passes = 0;  // Through L1: one for each line that an instruction touches.
};
Traffic traffic_of(Op* access, const Footprint& footprint, const Function& function,
                   const Target& target);

// By a ring, that of one of its fills.
using RingTraffic = std::unordered_map<const Value*, Traffic>;

// A fill counts where its tile is taken.
Work work_of(const Block& block, const RingTraffic& rings, const Footprints& footprints,
             const Function& function, const Target& target);

// The lanes that one warp has of a dimension, which is counted from the last.
int64_t extent_in_warp(const Type& tile, int from_last, const Target& target);

// Of 32 bits, that one thread can have.
constexpr int64_t kMostRegisters = 255;
constexpr int64_t kReservedBytes = 1024;  // What the device keeps of shared memory for each block.

// About how many each thread that computes needs, so as not to spill.
int64_t needed_registers(const Function& function, const Target& target);

// The ops of the threads that compute.
const Block& consumers_of(const Function& function);

}  // namespace tile
