// From tile IR to the low IR that one CPU thread runs. docs/cpu.md has the overview.
#pragma once

#include "codegen/config/config.h"
#include "codegen/machine/target.h"
#include "codegen/passes/pass_runner.h"

namespace tile {

// Takes what `specialize` gives. The result has the same params, a grid of one dimension, and its
// {scratch_bytes} and {work}.
Function lower_for_cpu(Function function, const Config& config, const Target& target,
                       const PassObserver& observer = {});

inline constexpr int64_t kScratchAlignment = 64;

}  // namespace tile
