// LDS has 32 banks of 4 bytes, and serves a wave's access in phases of 128 bytes each.
#include <set>

#include "codegen/gpu/layout/warp_dots.h"
#include "codegen/gpu/lower/lowering.h"
#include "tests/codegen/gpu_testing.h"

namespace tile {
namespace {

constexpr int64_t kWarpSize = 64;

// Of a thread's first register.
Exprs coordinates_of(const Layout& layout, int64_t thread) {
  Exprs coordinates;
  for (const auto& digits : layout.dims) {
    int64_t sum = 0;
    int64_t weight = 1;
    for (const Digit& digit : digits) {
      if (digit.owner == Owner::Thread) sum += thread / digit.stride % digit.size * weight;
      weight *= digit.size;
    }
    coordinates.emplace_back(sum);
  }
  return coordinates;
}

// Neighbouring threads share a phase, except that a 16-byte read pairs threads 0-3 with 20-23, and
// so on.
int64_t phase_of(int64_t lane_id, int64_t bytes, bool is_read) {
  if (bytes < 16 || !is_read) return lane_id * bytes / kBankBytes;
  return lane_id / 32 * 4 + ((lane_id / 4 % 4) ^ (lane_id / 16 % 2));
}

int64_t conflicts(const SharedTile& tile, int64_t bytes, bool is_read,
                  const std::function<Expr(int64_t lane_id)>& index) {
  std::set<std::pair<int64_t, int64_t>> taken;
  for (int64_t lane_id = 0; lane_id < kWarpSize; ++lane_id) {
    const int64_t address = index(lane_id).known().value_or(0) * tile.element_bytes();
    taken.emplace(phase_of(lane_id, bytes, is_read), address % kBankBytes);
  }
  return kWarpSize - std::ssize(taken);
}

void expect_no_conflicts(const std::string& text) {
  const Function function = scheduled("assign_layouts", text, {}, "gfx942");
  for (const Op* stage : find_all(*function.body, OpKind::Stage)) {
    const SharedTile tile = SharedTile::of(stage);
    const Layout& layout = stage->operand(0)->type.layout;
    const int64_t bytes =
        std::min(layout.dims[tile.inner][0].size * tile.element_bytes(), tile.grain);
    const auto index = [&](int64_t lane_id) {
      return shared_index(tile, coordinates_of(layout, lane_id));
    };
    EXPECT_EQ(conflicts(tile, bytes, false, index), 0) << "writing " << stage->result()->name;
  }
  const Target target = gpu_target("gfx942");
  for (const Op* op : find_all(*function.body, OpKind::WarpDot)) {
    const WarpDot dot(op, function.attributes.integer("threads"), target);
    for (const size_t side : {0, 1}) {
      if (op->operand(side)->type.is_tile()) continue;
      const SharedView view(op->operand(side));
      const auto index = [&](int64_t lane_id) {
        const Exprs at = coordinates_of(side == 0 ? dot.left : dot.right, lane_id);
        return view.index({at[side], at[1 - side]});
      };
      EXPECT_EQ(conflicts(view.tile, read_bytes(op, target), true, index), 0)
          << "reading " << op->operand(side)->name;
    }
  }
}

TEST(BankConflicts, NoneInAProduct) {
  expect_no_conflicts(kMatmul);
  expect_no_conflicts(replaced(kMatmul, "256", "128"));
}

TEST(BankConflicts, NoneInChainedDots) { expect_no_conflicts(replaced(kAttention, "96", "128")); }

}  // namespace
}  // namespace tile
