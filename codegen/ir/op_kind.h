#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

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
};

enum class OpKind : uint8_t {
#define OP(enumerator, name, operands, traits) enumerator,
#include "codegen/ir/ops.def"
#undef OP
};

std::string_view name_of(OpKind kind);
std::optional<OpKind> parse_op_kind(std::string_view name);

// -1 where the number varies.
int operand_count(OpKind kind);

// Whether the op has any of these traits.
bool has_trait(OpKind kind, unsigned traits);

inline bool is_elementwise(OpKind kind) { return has_trait(kind, kElementwise); }

}  // namespace tile
