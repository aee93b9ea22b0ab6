#pragma once

#include <span>

#include "codegen/config/config.h"
#include "codegen/ir/program.h"
#include "codegen/machine/target.h"

namespace tile {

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
