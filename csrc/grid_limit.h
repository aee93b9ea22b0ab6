#pragma once

#include <algorithm>
#include <cstdint>

#include "codegen/gpu/kernel.h"
#include "codegen/support/error.h"

namespace tile {

// How many blocks to launch for a kernel whose host program asks for `wanted`. A persistent kernel
// gets at most `resident`, and any other may have `most`. Throws UserError for too many.
inline int64_t blocks_to_launch(const GpuKernel& kernel, int64_t wanted, int64_t resident,
                                int64_t most) {
  // A persistent block counts its programs in 32 bits, up to one step past the last.
  if (wanted > (kernel.persistent ? INT32_MAX - resident : most)) {
    throw UserError("InvalidConfig", cat(kernel.name, " needs ", wanted,
                                         " blocks, more than a grid holds. Raise a block size."));
  }
  return std::clamp<int64_t>(wanted, 0, kernel.persistent ? resident : most);
}

}  // namespace tile
