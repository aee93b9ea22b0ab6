#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "codegen/support/numbers.h"

namespace tile {

using Attribute = std::variant<int64_t, double, std::string, Ints>;

// Named constants of an op, an axis or a function, sorted by name. Reading one that is missing, or
// of another type, is a compiler bug.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes();
  Attributes(std::initializer_list<Entry> entries);
  Attributes(const Attributes&);
  Attributes(Attributes&&) noexcept;
  Attributes& operator=(const Attributes&);
  Attributes& operator=(Attributes&&) noexcept;
  ~Attributes();

  bool has(std::string_view name) const;
  const Attribute& get(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t otherwise) const;
  bool flag(std::string_view name) const { return integer(name, 0) != 0; }
  const std::string& text(std::string_view name) const;
  const Ints& ints(std::string_view name) const;

  void set(std::string_view name, Attribute value);
  void erase(std::string_view name);

  const std::vector<Entry>& entries() const { return entries_; }

  // Floats are compared by their bits, so that 0 and -0 differ and NaN equals itself.
  bool operator==(const Attributes& other) const;

 private:
  std::vector<Entry> entries_;
};

}  // namespace tile
