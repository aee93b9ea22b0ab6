// The first half of compile_for_gpu, for those who ask what it would decide.
#pragma once

#include "codegen/config/config.h"
#include "codegen/machine/target.h"
#include "codegen/passes/pass_runner.h"

namespace tile {

struct ScheduledKernel {
  Function function;
  Target target;  // With only the capabilities that the kernel uses.

  bool fits() const { return function.attributes.integer("shared_bytes") <= target.shared_bytes; }
};

// Every pass before `lower_for_gpu`. A config that needs too much shared memory is not refused.
ScheduledKernel schedule_for_gpu(const Function& traced, const Config& config, const Target& target,
                                 const PassObserver& observer = {});

}  // namespace tile
