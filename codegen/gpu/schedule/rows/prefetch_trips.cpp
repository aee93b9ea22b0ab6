// A warp that computes long on what it has loaded, as one that unpacks weights does, loads nothing
// meanwhile. So that memory stays busy, it first asks the cache for the boxes of its next trip.
#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/integers.h"
#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/passes.h"

namespace tile {
namespace {

// From so many ops for each byte on, an SM takes about as long over a trip as memory does.
constexpr int64_t kLeastOpsPerByte = 6;

void prefetch_in(ForOp loop, const Op* grid) {
  const auto step = constant_int(loop.step());
  if (!step) return;
  const auto is_of_grid = [&](const Value* value) { return value->owner == &grid->body(); };
  std::vector<std::pair<Op*, int64_t>> streams;  // With the dimension along which each moves.
  int64_t bytes = 0;
  int64_t ops = 0;
  for (Op* op : loop.op->body().snapshot()) {
    if (is_elementwise(op->kind)) ops += op->result()->type.elements();
    // What every program loads is in the cache already.
    if (!op->is(OpKind::Load) || !contiguous_dim({op}) || op->attributes.has("l2_ahead") ||
        std::ranges::none_of(inputs_of(op->result()), is_of_grid)) {
      continue;
    }
    const BoxAccess box{op};
    for (int64_t dim = 0; dim < box.tensor().rank(); ++dim) {
      if (Affine::of(box.origin(dim)).coefficient(loop.index()) != 1) continue;
      streams.emplace_back(op, dim);
      bytes += op->result()->type.bytes();
    }
  }
  if (ops < kLeastOpsPerByte * bytes) return;
  for (const auto& [load, dim] : streams) load->attributes.set("l2_ahead", Ints{dim, *step});
}

}  // namespace

void prefetch_trips(Function& function) {
  if (has_dots(*function.body)) return;
  for (Op* loop : find_all(*function.body, is_innermost_loop))
    prefetch_in({loop}, grid_of(function));
}

}  // namespace tile
