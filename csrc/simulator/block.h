#pragma once

#include <functional>
#include <random>

#include "codegen/gpu/kernel.h"
#include "codegen/machine/target.h"
#include "csrc/simulator/memory.h"
#include "csrc/simulator/shim/tile_machine.h"

namespace tile::sim {

// What the blocks of one launch have in common.
struct Launch {
  const GpuKernel& kernel;
  const Target& target;
  int blocks;
  GlobalMemory memory;
  std::mt19937_64 random;
  std::function<void()> run_thread;
};

// The table through which a kernel reaches the block that is running.
const Machine& machine();

// Only one cluster can run at a time, in the whole process.
void run_cluster(Launch& launch, int index);

}  // namespace tile::sim
