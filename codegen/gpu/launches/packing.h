// An operand that every program along a side of a product would shift, transpose, convert or split
// again is packed: a launch before the kernel's does that once, into a workspace whose rows are
// aligned, and lie as the matrix unit reads them. The kernel then fills plain rings from there.
//
//   for m, n, k: dot(a[m, k], b[k, n].to(bf16))    becomes    packed = b.to(bf16)
//                                                             for m, n, k: dot(a[m, k], packed[k,
//                                                             n])
//
// The choice is made before a config is, and so holds for them all.
#pragma once

#include <optional>

#include "codegen/ir/access.h"
#include "codegen/machine/target.h"
#include "codegen/program/launch_editor.h"

namespace tile {

// An operand that is an elementwise function of one box of some tensors, which never change.
struct PackableOperand {
  Value* tile;             // Beneath the operand's masks and transposes.
  std::vector<Op*> loads;  // All have that box.
  int64_t inner;           // The dimension of the tensors that is contiguous in the workspace.
  bool in_parts;           // The workspace holds the parts of float_parts.h.

  BoxAccess box() const { return {loads[0]}; }
  // Whether the tensors all repeat themselves along this dimension, as the workspace then does.
  bool repeats_along(int64_t dim) const;
};

std::optional<PackableOperand> as_packable(const Function& function, Op* dot, size_t side,
                                           const Target& target);

// Lists, as each kernel's {packed_operands}, those for which it pays in the traced call.
void choose_packed_operands(Program& program, const Target& target);

// Adds the workspaces and the launches that fill them.
void pack_operands(LaunchEditor& editor, const Target& target);

// What `pack_operands` does to the kernel itself, for those that only look at it.
void read_packed_operands(Function& function, const Target& target);

}  // namespace tile
