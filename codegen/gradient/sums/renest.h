#pragma once

#include "codegen/gradient/nest/kernel.h"

namespace tile::gradient {

// Builds the kernel's one chain of loops, which carry nothing, in another order. The first
// `in_grid` become the grid. Each op between them goes where its operands allow, and no deeper.
void renest(Function& function, const Ops& order, size_t in_grid);

// If the first loop inside the grid ends where data says, but has a limit that the host knows, it
// joins the grid up to that limit. Its trips must be independent.
void widen_grid(Kernel& kernel);

// Has each dot of loaded tiles follow the one before it at once, so that it runs beside the
// arithmetic on that one's result.
void start_dots_early(Function& function);

}  // namespace tile::gradient
