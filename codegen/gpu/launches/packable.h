// Which operands of dots can be packed at all, and into what.
#pragma once

#include <optional>

#include "codegen/ir/access.h"
#include "codegen/machine/target.h"

namespace tile {

// A box of a tensor may be *copied*: the workspace then has that tensor's sizes. Else it is
// *computed*, and the workspace has a tile for each combination of the trips that decide it.
struct Packable {
  bool is_copied;
  Value* tile;             // The operand; if it is copied, the load beneath its views.
  std::vector<Op*> reads;  // The loads and gathers that it comes from.
  Values indices;          // Of the grid and the loops around a computed tile,
  Values ignored;          // and those of them that it does not depend on.
  DType dtype;             // Of the workspace,
  bool in_parts;           // which then holds the three parts of float_parts.h,
  int64_t inner;           // and is contiguous along this dimension of the tile,
  bool transposes;         // which what it reads is not.

  BoxAccess box() const { return {tile->op}; }
  // Whether a copied tensor has one slice along this dimension, however often it repeats that.
  bool repeats_along(int64_t dim) const;
};

// Operands are numbered through the function's dots, the left one of each first.
std::optional<Packable> as_packable(const Function& function, int64_t number, bool is_copied,
                                    const Target& target);

}  // namespace tile
