// What `simplify` does once a config is bound, as far as it can be done before, on an open grid.
#pragma once

#include "codegen/ir/ir.h"

namespace tile::gradient {

void hoist_scalars(Function& function);

// Merges equal ops, folds moves and casts, hoists scalars, and removes dead code.
void tidy(Function& function);

// Also takes arithmetic on tiles of floats out of the loops that do not change it.
void tidy_and_hoist(Function& function);

}  // namespace tile::gradient
