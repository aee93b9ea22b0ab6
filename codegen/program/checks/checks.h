// What keeps a traced kernel inside its tensors, and its programs off each other's results. These
// run for each call that is traced, since they ask the host about that call's sizes.
#pragma once

#include "codegen/config/config.h"
#include "codegen/trace/host/symbol.h"

namespace tile {

struct Host {
  host::Symbols arguments;  // One for each param. What is asked of them becomes a guard.
  // False in a bundle, where a guard that is stricter than it need be would refuse a valid call.
  bool can_trace_again = true;
};

// Proves each index inside its tensor, or has the host guard that, or adds an `assert`. Throws
// UserError if this call is sure to leave a tensor.
void check_bounds(Function& function, const Config& config, const Host& host);

// Throws UserError if several programs store different values to one place.
void check_stores(const Function& function, const Config& config, const Host& host);

}  // namespace tile
