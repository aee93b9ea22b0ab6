// The blocks of a cluster run neighbouring programs along one dimension of the grid. Where the
// programs run out, the last one is run again, so that no block is left to load alone.
#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/analysis/integers.h"
#include "codegen/gpu/layout/shared_tile.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

bool can_run_twice(const Block& program) {
  const Effects effects(program);
  const auto is_read = [&](const Op* write) {
    return !effects.accesses_to(TensorOp(write->operand(0)), kReads).empty();
  };
  const auto shows_twice = [](const Op* op) {
    return op->attributes.flag("adds") || op->is(OpKind::Print) ||
           (op->is(OpKind::Asm) && has_effect(op));
  };
  return std::ranges::none_of(effects.accesses(kWrites), is_read) && !has_op(program, shows_twice);
}

// The rings that programs which differ only in `index` fill with the same boxes, by TMA copies.
std::vector<Op*> common_rings(const Function& function, const Value* index, int64_t blocks) {
  const Uses uses(*function.body);
  const auto is_common = [&](const Op* user) {
    if (!user->is(OpKind::Fill)) return true;
    const auto varies = [&](const Value* value) { return depends_on(value, index); };
    return constant_int(user->operands.back()) != 0 &&
           std::ranges::none_of(user->operands, varies) &&
           std::ranges::none_of(deciding_values(user), varies);
  };
  return filtered(find_all(*function.body, OpKind::Ring), [&](const Op* ring) {
    return ring->attributes.flag("streams") && SharedTile::of(ring).rows() % (8 * blocks) == 0 &&
           std::ranges::all_of(uses.of(ring->result()), is_common);
  });
}

}  // namespace

void multicast_fills(Function& function, const Config& config, const Target& target) {
  const int64_t blocks = std::min(config.multicast, target.max_cluster);
  if (blocks < 2 || function.attributes.has("cluster")) return;
  const Op* grid = grid_of(function);
  std::vector<Op*> best;
  int64_t most_bytes = 0;
  for (int64_t dim = 0; dim < std::ssize(grid->operands); ++dim) {
    Value* count = grid->operand(dim);
    if (constant_int(count) == 1) continue;
    if (!is_multiple_of(count, blocks) && !can_run_twice(grid->body())) continue;
    std::vector<Op*> rings = common_rings(function, grid->body().argument(dim), blocks);
    int64_t bytes = 0;
    for (const Op* ring : rings) bytes += SharedTile::of(ring).bytes();
    if (bytes <= most_bytes) continue;
    most_bytes = bytes;
    best = std::move(rings);
    function.attributes.set("cluster", blocks);
    function.attributes.set("cluster_dim", dim);
  }
  for (Op* ring : best) ring->attributes.set("multicast", 1);
}

}  // namespace tile
