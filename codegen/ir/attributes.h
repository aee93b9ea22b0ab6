#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "codegen/support/numbers.h"

namespace tile {

using Attribute = std::variant<int64_t, double, std::string, Ints>;

// A Number is an integer or a real. A Flag is 0 or 1, and counts as 0 where it is absent.
enum class AttributeType : uint8_t { Flag, Integer, Real, Number, Text, Integers };

struct AttributeRule {
  std::string_view name;
  AttributeType type;
  bool is_required;
};

// The words in which the .def files declare attributes, and all that they declare.
namespace declared {

using enum AttributeType;
constexpr AttributeRule required(const char* name, AttributeType is) { return {name, is, true}; }
constexpr AttributeRule optional(const char* name, AttributeType is) { return {name, is, false}; }
constexpr AttributeRule flag(const char* name) { return optional(name, Flag); }
constexpr auto list(auto... rules) { return std::array<AttributeRule, sizeof...(rules)>{rules...}; }
// Where the shared memory that an op needs on a GPU begins, in bytes.
inline constexpr AttributeRule kSharedOffset = optional("offset", Integer);

inline constexpr AttributeRule kEverywhere[] = {
#define OP(enumerator, name, operands, results, traits, ...) __VA_ARGS__ __VA_OPT__(, )
#define ATTRIBUTES(name, ...) __VA_ARGS__,
#include "codegen/ir/attributes.def"
#include "codegen/ir/ops.def"
#undef ATTRIBUTES
#undef OP
};

}  // namespace declared

// The name of an attribute. One that no .def file declares does not compile.
struct AttributeName {
  consteval AttributeName(const char* name) : text(name) {  // NOLINT(google-explicit-constructor)
    for (const AttributeRule& rule : declared::kEverywhere) {
      if (rule.name == text) return;
    }
    throw "no .def file declares this attribute";
  }
  std::string_view text;
};

// Named constants of an op, an axis or a function, sorted by name. Reading one that is missing, or
// of another type, is a compiler bug.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;
  struct Named {
    AttributeName name;
    Attribute value;
  };

  Attributes();
  Attributes(std::initializer_list<Named> entries);
  Attributes(const Attributes&);
  Attributes(Attributes&&) noexcept;
  Attributes& operator=(const Attributes&);
  Attributes& operator=(Attributes&&) noexcept;
  ~Attributes();

  bool has(AttributeName name) const;
  const Attribute& get(AttributeName name) const;
  int64_t integer(AttributeName name) const;
  int64_t integer(AttributeName name, int64_t otherwise) const;
  bool flag(AttributeName name) const { return integer(name, 0) != 0; }
  const std::string& text(AttributeName name) const;
  const Ints& ints(AttributeName name) const;

  void set(AttributeName name, Attribute value);
  // For a name that comes from outside the compiler. Only the verifier checks it.
  void set(Entry entry);
  void erase(AttributeName name);

  const std::vector<Entry>& entries() const { return entries_; }

  // Floats are compared by their bits, so that 0 and -0 differ and NaN equals itself.
  bool operator==(const Attributes& other) const;

 private:
  std::vector<Entry> entries_;
};

}  // namespace tile
