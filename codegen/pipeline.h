// The compiler's entry points. Each takes tile IR and a completed config, and leaves them as they
// are, so that threads may compile one function at the same time.
#pragma once

#include <functional>
#include <string_view>

#include "codegen/ir/ir.h"
#include "codegen/targets/gpu_kernel.h"
#include "codegen/targets/target.h"
#include "codegen/tune/config.h"

namespace tile {

// Called after each pass, if set.
using PassObserver = std::function<void(std::string_view pass, const Function&)>;

// The steps that all targets share. The result has plain sizes, no unit dimensions outside dots, no
// needless masks, and no arithmetic on narrow floats.
Function specialize(const Function& traced, const Config& config, const Target& target,
                    const PassObserver& observer = {});

GpuKernel compile_for_gpu(const Function& traced, const Config& config, const Target& target,
                          const PassObserver& observer = {});

}  // namespace tile
