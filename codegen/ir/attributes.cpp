#include "codegen/ir/attributes.h"

#include <algorithm>
#include <bit>

#include "codegen/support/error.h"

namespace tile {
namespace {

template <class T>
const T& as(const Attribute& attribute, AttributeName name) {
  const T* value = std::get_if<T>(&attribute);
  TILE_CHECK(value, "attribute ", name.text, " has the wrong type");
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

Attributes::Attributes(std::initializer_list<Named> entries) {
  for (const auto& [name, value] : entries) set(name, value);
}

bool Attributes::has(AttributeName name) const {
  return std::ranges::find(entries_, name.text, &Entry::first) != entries_.end();
}

const Attribute& Attributes::get(AttributeName name) const {
  const auto found = std::ranges::find(entries_, name.text, &Entry::first);
  TILE_CHECK(found != entries_.end(), "attribute ", name.text, " is missing");
  return found->second;
}

int64_t Attributes::integer(AttributeName name) const { return as<int64_t>(get(name), name); }

int64_t Attributes::integer(AttributeName name, int64_t otherwise) const {
  return has(name) ? integer(name) : otherwise;
}

const std::string& Attributes::text(AttributeName name) const {
  return as<std::string>(get(name), name);
}

const Ints& Attributes::ints(AttributeName name) const { return as<Ints>(get(name), name); }

void Attributes::set(AttributeName name, Attribute value) {
  set(Entry(name.text, std::move(value)));
}

void Attributes::set(Entry entry) {
  auto place = std::ranges::lower_bound(entries_, entry.first, {}, &Entry::first);
  if (place != entries_.end() && place->first == entry.first) place = entries_.erase(place);
  entries_.insert(place, std::move(entry));
}

void Attributes::erase(AttributeName name) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.first == name.text; });
}

bool Attributes::operator==(const Attributes& other) const {
  return std::ranges::equal(entries_, other.entries_, same);
}

}  // namespace tile
