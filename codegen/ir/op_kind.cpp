#include "codegen/ir/op_kind.h"

#include <array>

namespace tile {
namespace {

struct Row {
  std::string_view name;
  int operands;
  unsigned traits;
};

constexpr auto kRows = std::to_array<Row>({
#define OP(enumerator, name, operands, traits) {name, operands, traits},
#include "codegen/ir/ops.def"
#undef OP
});

const Row& row(OpKind kind) { return kRows[static_cast<size_t>(kind)]; }

}  // namespace

std::string_view name_of(OpKind kind) { return row(kind).name; }

int operand_count(OpKind kind) { return row(kind).operands; }

bool has_trait(OpKind kind, unsigned traits) { return (row(kind).traits & traits) != 0; }

std::optional<OpKind> parse_op_kind(std::string_view name) {
  for (size_t i = 0; i < kRows.size(); ++i) {
    if (kRows[i].name == name) return static_cast<OpKind>(i);
  }
  return std::nullopt;
}

}  // namespace tile
