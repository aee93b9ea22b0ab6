#include "csrc/cache/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace tile {

static_assert(XXH_VERSION_NUMBER >= 800, "XXH3's results are stable from version 0.8");

std::string digest_of(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  std::string digits;
  for (const uint64_t half : {hash.high64, hash.low64}) {
    for (int shift = 60; shift >= 0; shift -= 4) digits += "0123456789abcdef"[half >> shift & 15];
  }
  return digits;
}

}  // namespace tile
