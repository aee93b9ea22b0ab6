// A header that tells whole bytes from damaged ones: one line of text, with the kind of the
// contents, their length and their digest.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace tile {

// Stored bytes that cannot be read. The message is a clause such as "it is cut short".
struct Unreadable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

std::string seal(std::string_view kind, std::string_view contents);

// The contents, as a view of `sealed`.
std::string_view unseal(std::string_view kind, std::string_view sealed);

}  // namespace tile
