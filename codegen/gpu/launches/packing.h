// An operand that every program along a side of a product would shift, transpose, split or compute
// again is packed: a launch before the kernel's does that once, into a workspace whose rows are
// aligned, and lie as the matrix unit reads them. The kernel then fills plain rings from there.
//
//   for m, n, k: dot(a[m, k], unpack(b[k, n]) * scale[n])
//
// becomes
//
//   for n, k: packed[n, k] = unpack(b[k, n]) * scale[n]
//   for m, n, k: dot(a[m, k], packed[n, k])
//
// The choice is made before a config is, and so holds for them all.
#pragma once

#include "codegen/machine/target.h"
#include "codegen/program/launch_editor.h"

namespace tile {

// Lists, as each kernel's {copied_operands} and {computed_operands}, those for which it pays in the
// traced call.
void choose_packed_operands(Program& program, const Target& target);

// Adds the workspaces and the launches that fill them.
void pack_operands(LaunchEditor& editor, const Target& target);

// What `pack_operands` does to the kernel itself, for those that only look at it.
void read_packed_operands(Function& function, const Target& target);

}  // namespace tile
