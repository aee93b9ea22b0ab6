#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace tile {

constexpr size_t kDigestLength = 32;

// A hash of 128 bits, in hexadecimal. It guards against accidents, not against forgery.
// Stored files hold such digests, so the function can never change.
std::string digest_of(std::string_view bytes);

}  // namespace tile
