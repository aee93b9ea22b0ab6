// Vectors run along a dot's columns, so a tall dot with few live ones wastes most lanes, and so
// does all that is done to its result. Such a dot becomes its transpose.
#include "codegen/cpu/lower/extents.h"
#include "codegen/cpu/lower/steps.h"
#include "codegen/passes/transpose_dot.h"

namespace tile::cpu {
namespace {

bool is_narrow(const Op* dot, const Extents& extents) {
  constexpr int64_t kMostColumns = 16;
  const Type& type = dot->result()->type;
  const int64_t columns = type.shape.back().size;
  const Value* live = extents.of(dot->result()).back();
  const bool may_be_few = columns < kMostColumns || (live && constant_int(live) != columns);
  return may_be_few && columns > 1 && columns <= kMostColumns &&
         type.size(type.rank() - 2) >= 2 * kMostColumns;
}

}  // namespace

void transpose_narrow_dots(Function& function) {
  for (const Op* dot : find_all(*function.body, OpKind::Dot)) {
    if (is_narrow(dot, Extents(function))) transpose_dot(*function.body, dot);
  }
}

}  // namespace tile::cpu
