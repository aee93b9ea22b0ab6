#pragma once

#include <concepts>
#include <string>
#include <string_view>

namespace tile {

inline void append(std::string& out, std::string_view text) { out += text; }
inline void append(std::string& out, char letter) { out += letter; }
template <std::integral Number>
void append(std::string& out, Number number) {
  out += std::to_string(number);
}

// Joins strings and integers: cat("needs ", 12, " bytes").
template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string out;
  (append(out, parts), ...);
  return out;
}

template <class Range, class Format>
std::string join(const Range& items, std::string_view separator, Format format) {
  std::string out;
  std::string_view before;
  for (const auto& item : items) {
    out += before;
    append(out, format(item));
    before = separator;
  }
  return out;
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  return join(items, separator, [](const auto& item) { return item; });
}

}  // namespace tile
