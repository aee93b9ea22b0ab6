#pragma once

#include <span>

#include "codegen/gpu/kernel.h"
#include "csrc/cuda/driver.h"

namespace tile {

// `slots` are those of the kernel's host program. The device's context must be current.
void encode_tensor_map(const Driver& driver, int driver_version, const TensorMapSpec& spec,
                       int64_t address, std::span<const Scalar> slots, TensorMap& map);

}  // namespace tile
