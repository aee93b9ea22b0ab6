#include "codegen/ir/op_kind.h"

#include <iterator>

namespace tile {
namespace declared {

#define OP(enumerator, name, operands, results, traits, ...) \
  constexpr auto kOf##enumerator = list(__VA_ARGS__);
#include "codegen/ir/ops.def"
#undef OP

constexpr OpDeclaration kOps[] = {
#define OP(enumerator, name, operands, results, traits, ...) \
  {name, Level::LEVEL, operands, results, traits, kOf##enumerator},
#include "codegen/ir/ops.def"
#undef OP
};

}  // namespace declared

const OpDeclaration& declaration_of(OpKind kind) {
  return declared::kOps[static_cast<size_t>(kind)];
}

std::string_view name_of(OpKind kind) { return declaration_of(kind).name; }

bool has_trait(OpKind kind, unsigned traits) { return (declaration_of(kind).traits & traits) != 0; }

std::optional<OpKind> parse_op_kind(std::string_view name) {
  for (size_t i = 0; i < std::size(declared::kOps); ++i) {
    if (declared::kOps[i].name == name) return static_cast<OpKind>(i);
  }
  return std::nullopt;
}

}  // namespace tile
