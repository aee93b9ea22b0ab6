#pragma once

#include <span>

#include "codegen/config/config.h"
#include "codegen/ir/program.h"
#include "codegen/machine/target.h"
#include "codegen/passes/share_loops/split_over_workspace.h"

namespace tile {

// The two kernels that a function becomes under this config, if it is split over a workspace. The
// second may be split in turn.
std::optional<SplitKernel> split_kernel(const Function& function, const Config& config,
                                        const Target& target);

// A program as it will run, and a config for each of its kernels.
struct Launches {
  Program program;
  std::vector<Config> configs;
};

// Runs the passes that add buffers and launches, on a copy of a program whose accesses have been
// checked. There is a completed config for each of its kernels.
Launches plan_launches(const Program& traced, std::span<const Config> configs,
                       const Target& target);

}  // namespace tile
