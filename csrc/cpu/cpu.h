// Kernels for this computer's processor, run on PyTorch's thread pool.
#pragma once

#include <memory>
#include <string>

#include "codegen/pipeline.h"
#include "csrc/executable.h"

namespace tile {

// TILE_CPU_VECTOR_BYTES=16 or 32 gives the code that a machine with narrower vectors would get.
Target cpu_target(int threads);

// Both take tile IR and a completed config.
std::unique_ptr<Executable> compile_cpu(const Function& traced, const Config& config,
                                        const PassObserver& observer = {});
// The LLVM IR.
std::string cpu_source(const Function& traced, const Config& config,
                       const PassObserver& observer = {});

}  // namespace tile
