#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace tile {

// The bytes that the cache holds for `key`, or else those of `make`, which it then holds. Of the
// threads and processes that ask at once, one makes them. A damaged entry is made again.
// The key must hold all that affects the bytes.
std::string find_or_make(std::string_view label, std::string_view key, std::string_view extension,
                         const std::function<std::string()>& make);

}  // namespace tile
