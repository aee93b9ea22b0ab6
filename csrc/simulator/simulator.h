#pragma once

#include <memory>

#include "codegen/gpu/kernel.h"
#include "csrc/executable.h"
#include "csrc/simulator/fault.h"

namespace tile {

// Compiles a kernel's source for the host. A launch takes CPU memory, runs to its end on the
// calling thread, and throws SimulatorFault for what would go wrong on the device, or UserError for
// an access outside its tensors.
std::unique_ptr<Executable> compile_for_simulator(GpuKernel kernel);

}  // namespace tile
