#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "codegen/ir/attributes.h"

namespace tile {

enum Trait : uint16_t {
  kPure = 0,
  kReads = 1 << 0,
  kWrites = 1 << 1,
  kPinned = 1 << 2,   // Never removed, merged or moved.
  kControl = 1 << 3,  // Has the effects of its blocks.
  kElementwise = 1 << 4,
  kCommutes = 1 << 5,
  kCompares = 1 << 6,
  kFloatOnly = 1 << 7,
  kIntOnly = 1 << 8,  // Or bool.
  kAlsoLow = 1 << 9,  // A tile op that the low IR has too, as it has every elementwise one.
  kWhole = 1 << 10,   // It stands for other ops, until expand_whole_ops.
};

// Scheduled IR adds ops to tile IR. Low IR replaces all that works on whole tiles. Host ops
// stand in a program, and in no kernel.
enum class Level : uint8_t { Tile, Scheduled, Low, Host };

enum class OpKind : uint8_t {
#define OP(enumerator, ...) enumerator,
#include "codegen/ir/ops.def"
#undef OP
};

// An op's line of its .def file.
struct OpDeclaration {
  std::string_view name;
  Level level;
  int operands;  // These two are -1 where the number varies.
  int results;
  unsigned traits;
  std::span<const AttributeRule> attributes;
};

const OpDeclaration& declaration_of(OpKind kind);

std::string_view name_of(OpKind kind);
std::optional<OpKind> parse_op_kind(std::string_view name);

inline int operand_count(OpKind kind) { return declaration_of(kind).operands; }

// Whether the op has any of these traits.
bool has_trait(OpKind kind, unsigned traits);

inline bool is_elementwise(OpKind kind) { return has_trait(kind, kElementwise); }

}  // namespace tile
