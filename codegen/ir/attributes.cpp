#include "codegen/ir/attributes.h"

#include <algorithm>
#include <bit>

#include "codegen/support/error.h"

namespace tile {
namespace {

template <class T>
const T& as(const Attribute& attribute, std::string_view name) {
  const T* value = std::get_if<T>(&attribute);
  TILE_CHECK(value, "attribute ", name, " has the wrong type");
  return *value;
}

bool same(const Attributes::Entry& a, const Attributes::Entry& b) {
  const auto* x = std::get_if<double>(&a.second);
  const auto* y = std::get_if<double>(&b.second);
  if (!x || !y) return a == b;
  return a.first == b.first && std::bit_cast<uint64_t>(*x) == std::bit_cast<uint64_t>(*y);
}

}  // namespace

// Out of line, since every file would otherwise instantiate the variant's machinery.
Attributes::Attributes() = default;
Attributes::Attributes(const Attributes&) = default;
Attributes::Attributes(Attributes&&) noexcept = default;
Attributes& Attributes::operator=(const Attributes&) = default;
Attributes& Attributes::operator=(Attributes&&) noexcept = default;
Attributes::~Attributes() = default;

Attributes::Attributes(std::initializer_list<Entry> entries) {
  for (const auto& [name, value] : entries) set(name, value);
}

bool Attributes::has(std::string_view name) const {
  return std::ranges::find(entries_, name, &Entry::first) != entries_.end();
}

const Attribute& Attributes::get(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  TILE_CHECK(found != entries_.end(), "attribute ", name, " is missing");
  return found->second;
}

int64_t Attributes::integer(std::string_view name) const { return as<int64_t>(get(name), name); }

int64_t Attributes::integer(std::string_view name, int64_t otherwise) const {
  return has(name) ? integer(name) : otherwise;
}

const std::string& Attributes::text(std::string_view name) const {
  return as<std::string>(get(name), name);
}

const Ints& Attributes::ints(std::string_view name) const { return as<Ints>(get(name), name); }

void Attributes::set(std::string_view name, Attribute value) {
  erase(name);
  const auto after = std::ranges::find_if(entries_, [&](const Entry& e) { return e.first > name; });
  entries_.emplace(after, std::string(name), std::move(value));
}

void Attributes::erase(std::string_view name) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.first == name; });
}

bool Attributes::operator==(const Attributes& other) const {
  return std::ranges::equal(entries_, other.entries_, same);
}

}  // namespace tile
