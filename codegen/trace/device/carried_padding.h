// A tile that a loop carries may have the axis that the loop tiles, and outlives that axis's mask:
//
//   acc = hl.zeros([block])
//   for t in hl.tile(n, block_size=block):
//       acc = acc + x[t].exp()
//   total = acc.sum()
//
// So a lane takes no part in an iteration in which it is padding. It keeps its value, or if the
// loop only overwrites the tile, has the one from before the loop. But an online sum such as
// `acc * decay[:, None] + term` changes the unit of all its lanes, so there only `term` is skipped.
#pragma once

#include "codegen/trace/device/tracer.h"

namespace tile::trace {

// Call it at the end of a nest of `depth` loops. `next` has the types of `carried`.
Operands skip_padding(Tracer& tracer, int depth, const Operands& carried, Operands next);

}  // namespace tile::trace
