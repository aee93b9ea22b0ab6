// What a dot asks of a core's cache.
#pragma once

#include <algorithm>

#include "codegen/cpu/lower/dot_units.h"

namespace tile {

// Its packed right operand and its result are read again and again. Without a matrix unit, there is
// time to prefetch each block of the result, so that counts half.
inline int64_t reused_bytes(const Target& target, const Op* dot, int64_t right_elements,
                            int64_t result_elements) {
  const int64_t bytes = bytes_of(dot->result()->dtype());
  if (cpu::takes_pairs(target, dot)) return right_elements * 2 + result_elements * bytes;
  return (right_elements + result_elements / 2) * bytes;
}

// The rest of the cache is for the operands that are on their way, and for the core's other
// thread, of which a virtual machine does not tell.
inline int64_t room_for_dots(const Target& target) {
  constexpr int64_t kMostBytes = 512 << 10;
  return std::min(target.cache_bytes / 2, kMostBytes);
}

}  // namespace tile
