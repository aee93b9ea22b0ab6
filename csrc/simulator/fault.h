#pragma once

#include "codegen/support/error.h"

namespace tile {

// The simulated kernel did something that would fail, hang or be undefined on the device.
struct SimulatorFault : InternalError {
  using InternalError::InternalError;
};

namespace sim {

// The message continues a sentence whose subject is a thread: fault("reads past the end").
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fault(const Parts&... parts) {
  throw SimulatorFault(cat(parts...));
}

}  // namespace sim
}  // namespace tile
