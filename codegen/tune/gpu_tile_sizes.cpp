#include "codegen/tune/gpu_tile_sizes.h"

#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/guesses.h"
#include "codegen/analysis/integers.h"
#include "codegen/gpu/layout/lanes.h"
#include "codegen/gpu/schedule/rows/wide_rows.h"
#include "codegen/ir/scalar_program.h"

namespace tile {
namespace {

// Of a row that several loops walk, if one block is to hold it.
constexpr int64_t kMostHeldElements = 4 * kTileElements;

bool has_axis(const Site& site, int axis) { return contains(site.shape, Dim::of_axis(axis)); }

// Whether the config alone decides it.
bool is_fixed(const Value* value) {
  return std::ranges::all_of(inputs_of(value), [](const Value* input) {
    const Op* op = input->op;
    return op && (is_elementwise(op->kind) || op->is(OpKind::Constant, OpKind::BlockSize));
  });
}

}  // namespace

GpuTileSizes::GpuTileSizes(const Function& function, Config& config, const Target& target)
    : GpuModel(function, config, target), lengths_(lengths_by_data(function)) {
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    if (lengths_[axis] > 0) axes_[axis].extent = lengths_[axis];
  }
}

// Of each loop along the axis, or the grid's count along it.
Values GpuTileSizes::ends_of(int axis) const {
  Values ends;
  walk(*function_.body, [&](Op* op) {
    if (op->is(OpKind::For) && op->attributes.integer("axis", -1) == axis)
      ends.push_back(ForOp{op}.end());
    if (!op->is(OpKind::Grid) || !op->attributes.has("axes")) return;
    for (size_t i = 0; i < op->operands.size(); ++i) {
      if (op->attributes.ints("axes")[i] == axis) ends.push_back(op->operand(i));
    }
  });
  return ends;
}

bool GpuTileSizes::has_fixed_extent(int axis) const {
  const Values ends = ends_of(axis);
  return !ends.empty() && std::ranges::all_of(ends, is_fixed);
}

bool GpuTileSizes::has_unknown_count() const {
  const Op* grid = grid_of(function_);
  if (!grid->attributes.has("axes")) return false;
  const Ints& axes = grid->attributes.ints("axes");
  return std::ranges::any_of(ascending(std::ssize(axes)), [&](int64_t i) {
    return (axes[i] < 0 || !axes_[axes[i]].in_grid) && !is_fixed(grid->operand(i));
  });
}

// The least block size that holds so many and has no padding of its own.
int64_t GpuTileSizes::lanes_for(int axis, int64_t elements) const {
  const bool is_free =
      has_fixed_extent(axis) && !function_.axes[axis].attributes.flag("power_of_two");
  return is_free ? gpu_lanes_for({.block_size = elements}, target_) : next_power_of_two(elements);
}

// Of the widest element that the largest loads along the axis have; 0 if there are none.
int64_t GpuTileSizes::streamed_bytes(int axis) const {
  int64_t bytes = 0;
  for (const Site& site : sites_) {
    if (site.op->is(OpKind::Load) && has_axis(site, axis) &&
        std::ranges::count_if(site.shape, &Dim::is_axis) == axes_[axis].access_rank) {
      bytes = std::max(bytes, site.bytes);
    }
  }
  return bytes;
}

// Whether a loop only folds rows along the axis, and loads as many bytes that all rows share as it
// does for one, as the product of a matrix and a vector does.
bool GpuTileSizes::reloads_for_each_row(int axis) const {
  const AxisChoice& use = axes_[axis];
  if (!use.entry || !use.in_loop || !use.contiguous || use.size >= use.extent) return false;
  const auto is_open_row = [&](const Dim& dim) {
    return dim.is_axis() && axes_[dim.axis].in_grid && axes_[dim.axis].entry;
  };
  int64_t own = 0;
  int64_t shared = 0;
  for (const Site& site : sites_) {
    if (!has_axis(site, axis)) continue;
    if (has_trait(site.op->kind, kWrites)) return false;
    if (site.op->is(OpKind::Load))
      (std::ranges::any_of(site.shape, is_open_row) ? own : shared) += site.bytes;
  }
  return own > 0 && shared >= own;
}

bool GpuTileSizes::has_long_loop() const {
  constexpr int64_t kMostShortTrips = 8;
  const auto is_long = [&](Op* op) {
    if (!op->is(OpKind::For) || op->attributes.has("axis")) return false;
    const Affine length = Affine::of(ForOp{op}.end()) - Affine::of(ForOp{op}.begin());
    return !length.is_constant() || length.constant > kMostShortTrips;
  };
  return has_op(*function_.body, is_long) || std::ranges::any_of(axes_, [](const AxisChoice& each) {
           return each.in_loop && each.size < each.extent;
         });
}

// While tiles stay small and the device stays full.
bool GpuTileSizes::may_double(int axis, int64_t sharers) const {
  const AxisChoice& use = axes_[axis];
  const int64_t tile = largest_tile_with(axis);
  const bool starves = use.in_grid && programs() * sharers < 4 * target_.num_sms;
  const bool shares_with_loop = has_long_loop();
  const int64_t most = kTileElements *
                       (streamed_bytes(axis) == 1 && use.loads == 1 && shares_with_loop ? 2 : 1) /
                       std::clamp<int64_t>(use.loads, 1, 4);
  // Where no axis tells how many programs there are, a small grid loses less by large tiles than a
  // large one does by small tiles.
  const int64_t least = shares_with_loop ? 32 : has_unknown_count() ? 2048 : 512;
  return 2 * tile <= most && (!starves || tile < least);
}

// Loops of one trip each become straight code, which loads the row once.
void GpuTileSizes::hold_whole_rows() {
  const auto walks_row = [&](int64_t axis) {
    return axes_[axis].entry && axes_[axis].in_loop && axes_[axis].contiguous &&
           std::ranges::all_of(ends_of(static_cast<int>(axis)), is_host_scalar);
  };
  const Ints walkers = filtered(ascending(std::ssize(axes_)), walks_row);
  for (const int64_t each : walkers) {
    const int axis = static_cast<int>(each);
    AxisChoice& use = axes_[axis];
    size_t loops = 0;
    for (const int64_t other : walkers)
      loops += axes_[other].extent == use.extent ? ends_of(static_cast<int>(other)).size() : 0;
    const int64_t whole = lanes_for(axis, use.extent);
    if (loops > 1 && largest_tile_with(axis) / use.size * whole <= kMostHeldElements)
      use.set(whole);
  }
}

// A last tile that is mostly padding computes as much as a full one.
void GpuTileSizes::even_out(int axis) {
  AxisChoice& use = axes_[axis];
  if (!use.entry || 8 * use.pieces() * use.size <= 9 * use.extent) return;
  const int64_t beside = largest_tile_with(axis) / use.size;
  const bool takes_all = 2 * use.extent <= 3 * use.size;
  const int64_t size = lanes_for(axis, takes_all ? use.extent : ceil_div(use.extent, use.pieces()));
  // Only a power of two spreads over threads, and vectors need aligned tiles.
  constexpr int64_t kLeastSpread = 512;
  constexpr int64_t kLeastVector = 8;
  if (has_fixed_extent(axis) && power_of_two_in(size * beside) >= kLeastSpread &&
      (!use.contiguous || size % kLeastVector == 0) &&
      ceil_div(use.extent, size) * size < use.pieces() * use.size) {
    use.set(size);
  }
}

// A program that walks a short segment mostly waits for one load after another. Where there are
// many, an SM should hold as many as it can: each is one warp, which needs no barrier.
void GpuTileSizes::fit_short_segments() {
  constexpr int64_t kShortSegment = 64;
  constexpr int64_t kLongestOverMean = 4;
  const int64_t for_each_sm = programs() / target_.num_sms;
  const bool is_one_warp = config_.num_warps == 0 && for_each_sm >= 8;
  // With more programs than an SM holds, smaller tiles let it hold more.
  const int64_t most =
      is_one_warp ? (for_each_sm > 32 ? 16 : 32) * target_.warp_size : kTileElements;
  bool has_any = false;
  for (int axis = 0; axis < std::ssize(axes_); ++axis) {
    AxisChoice& use = axes_[axis];
    if (!use.entry || lengths_[axis] == 0 || lengths_[axis] > kShortSegment) continue;
    has_any = true;
    use.set(next_power_of_two(kLongestOverMean * lengths_[axis]));
    while (use.size / 2 >= use.least && largest_tile_with(axis) > most) use.set(use.size / 2);
  }
  if (has_any && is_one_warp && largest_tile() <= 2 * most) config_.num_warps = 1;
}

void GpuTileSizes::choose_sizes(int64_t sharers) {
  hold_whole_rows();
  // Rows come first once a warp has one vector for each thread, so that a thread has several.
  Ints widest(axes_.size(), INT64_MAX);
  for (int axis = 0; axis < std::ssize(axes_); ++axis) {
    if (!reloads_for_each_row(axis)) continue;
    widest[axis] =
        target_.warp_size * target_.vector_bytes / std::max<int64_t>(streamed_bytes(axis), 1);
    if (config_.num_warps == 0 && streamed_bytes(axis) == 1) config_.num_warps = 4;
  }
  grow_tiles(
      [&](int axis) { return axes_[axis].size < widest[axis] && may_double(axis, sharers); });
  grow_tiles([&](int axis) { return may_double(axis, sharers); });
  for (int axis = 0; axis < std::ssize(axes_); ++axis) even_out(axis);
  fit_short_segments();
}

}  // namespace tile
