// Which of a bundle's targets serves a device.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "csrc/bundle/bundle.h"

namespace tile {

struct TargetChoice {
  std::optional<int> target;
  std::string refusal;  // With no target, why each of this kind was passed over. It may be empty.
};

// Of those that need no more than these features, the one that uses most. The simulator comes last.
TargetChoice choose_cpu_target(const Bundle& bundle, const std::vector<std::string>& features);
// The GPU's own architecture, or else the newest older one whose code it runs.
TargetChoice choose_cuda_target(const Bundle& bundle, const std::string& arch);

// Throws Unreadable unless this computer's processor or one of its GPUs has a target.
void check_this_computer(const Bundle& bundle);

// "it is for x86-64-v4, sm_90a", and the refusal if there is one.
std::string explain(const Bundle& bundle, const TargetChoice& choice);

}  // namespace tile
