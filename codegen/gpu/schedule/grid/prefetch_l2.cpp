// A block that reduces rows loads them, and then loads nothing until it ends. So that memory stays
// busy, it first asks the cache for the rows of a program that starts a little later.
#include "codegen/analysis/dependence.h"
#include "codegen/analysis/integers.h"
#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/access.h"

namespace tile {
namespace {

// For each SM: about what it reads while one load is under way.
constexpr int64_t kStageBytes = 24 << 10;
constexpr int64_t kLongestStep = 512;  // Keeps the distance inside 32 bits.

}  // namespace

void prefetch_l2(Function& function, int64_t stages, const Target& target) {
  const Block& program = grid_of(function)->body();
  const int64_t cluster = function.attributes.integer("cluster", 1);
  // A cluster holds so much already that it only loses by this.
  if (stages == 0) stages = cluster > 1 ? 1 : 2;
  if (stages == 1 || has_dots(program) || program.arguments.size() != (cluster > 1 ? 2 : 1)) return;
  struct Stream {
    Op* load;
    int64_t dim;
    int64_t step;
  };
  std::vector<Stream> streams;
  int64_t bytes = 0;
  for (Op* op : program.snapshot()) {
    if (op->is(OpKind::Reduce) && bytes > 0) {
      const int64_t programs =
          ceil_div((stages - 1) * kStageBytes * target.num_sms, bytes * cluster);
      if (programs > INT32_MAX / 2 / kLongestStep) return;
      for (const auto& [load, dim, step] : streams) {
        const int64_t size = constant_int(BoxAccess{load}.tensor().size(dim)).value_or(INT64_MAX);
        if (step * programs < size) load->attributes.set("l2_ahead", Ints{dim, step * programs});
      }
      return;
    }
    if (!op->is(OpKind::Load) || !contiguous_dim({op})) continue;
    const BoxAccess box{op};
    for (int64_t dim = 0; dim < box.tensor().rank(); ++dim) {
      const int64_t step = Affine::of(box.origin(dim)).coefficient(program.argument(0));
      if (step <= 0 || step > kLongestStep) continue;
      streams.push_back({op, dim, step});
      bytes += op->result()->type.bytes();
    }
  }
}

}  // namespace tile
