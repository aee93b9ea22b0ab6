// The compiler's entry points. Each takes tile IR and a completed config, and leaves them as they
// are, so that threads may compile one function at the same time.
#pragma once

#include "codegen/config/config.h"
#include "codegen/gpu/kernel.h"
#include "codegen/ir/ir.h"
#include "codegen/machine/target.h"
#include "codegen/passes/pass_runner.h"
#include "codegen/print/python/source_kernel.h"

namespace tile {

// The steps that all targets share. The result has plain sizes, no unit dimensions outside dots, no
// needless masks, and no arithmetic on narrow floats.
Function specialize(const Function& traced, const Config& config, const Target& target,
                    const PassObserver& observer = {});

GpuKernel compile_for_gpu(const Function& traced, const Config& config, const Target& target,
                          const PassObserver& observer = {});

// Throws Unsupported for an unknown language, and UserError for an unknown architecture.
Target source_target(std::string_view language, std::string_view arch);

SourceKernel compile_to_source(const Function& traced, const Config& config, const Target& target,
                               const PassObserver& observer = {});

}  // namespace tile
