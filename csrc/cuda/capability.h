#pragma once

#include <charconv>
#include <string_view>

namespace tile {

// 90 for "sm_90" and "sm_90a", and 0 for what is not NVIDIA's.
inline int capability_of(std::string_view arch) {
  int capability = 0;
  if (arch.starts_with("sm_")) std::from_chars(arch.begin() + 3, arch.end(), capability);
  return capability;
}

}  // namespace tile
