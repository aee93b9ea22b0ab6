#include "codegen/tune/gpu_tile_sizes.h"

#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/guesses.h"
#include "codegen/analysis/integers.h"
#include "codegen/analysis/lane_runs.h"
#include "codegen/gpu/layout/lanes.h"
#include "codegen/gpu/schedule/rows/wide_rows.h"
#include "codegen/ir/scalar_program.h"

namespace tile {
namespace {

// Of a row that several loops walk, if one block is to hold it.
constexpr int64_t kMostHeldElements = 4 * kTileElements;

bool has_axis(const Site& site, int axis) { return contains(site.shape, Dim::of_axis(axis)); }

int64_t axes_of(const Site& site) { return std::ranges::count_if(site.shape, &Dim::is_axis); }

// A gather whose lanes step evenly but skip elements. Unlike one with computed indices, it has no
// work that a larger tile would share.
bool is_strided_gather(const Site& site, const Target& target) {
  if (!site.op->is(OpKind::Gather)) return false;
  const IndexedAccess gather{site.op->result()->op};
  const auto is_linear = [](const Value* input) {
    using enum OpKind;
    return !input->type.is_tile() ||
           (input->op && input->op->is(Iota, Arrange, Add, Sub, Mul, Cast));
  };
  return !indexed_run(gather, target.vector_bytes) &&
         std::ranges::all_of(ascending(gather.tensor().rank()), [&](int64_t dim) {
           return std::ranges::all_of(inputs_of(gather.index(dim)), is_linear);
         });
}

// One whose step no config decides.
bool is_long_plain_loop(Op* op) {
  constexpr int64_t kMostShortTrips = 8;
  if (!op->is(OpKind::For) || op->attributes.has("axis")) return false;
  const Affine length = Affine::of(ForOp{op}.end()) - Affine::of(ForOp{op}.begin());
  return !length.is_constant() || length.constant > kMostShortTrips;
}

// Whether the config alone decides it.
bool is_fixed(const Value* value) {
  return std::ranges::all_of(inputs_of(value), [](const Value* input) {
    const Op* op = input->op;
    return op && (is_elementwise(op->kind) || op->is(OpKind::Constant, OpKind::BlockSize));
  });
}

}  // namespace

GpuTileSizes::GpuTileSizes(const Function& function, Config& config, const Target& target)
    : GuessedFunction(function, target),
      GpuModel(guessed, config, target),
      lengths_(lengths_by_data(function)) {
  // A hint of the programs then says nothing of their work.
  const auto counts = [](const Axis& axis) { return axis.attributes.flag("counts_programs"); };
  if (std::ranges::any_of(function.axes, counts) && has_vague_loop()) is_grid_known = false;
}

// One that begins elsewhere each time, and whose length only the call's sizes decide.
bool GpuTileSizes::has_vague_loop() const {
  return has_op(*function_.body, [&](Op* op) {
    if (!op->is(OpKind::For) || is_constant(ForOp{op}.begin())) return false;
    const int64_t axis = op->attributes.integer("axis", -1);
    const auto is_param = [](const Value* input) {
      return input->defined_by(OpKind::Param) && input->type.is_scalar();
    };
    return (axis < 0 || !has_segments(static_cast<int>(axis))) &&
           std::ranges::any_of(inputs_of(ForOp{op}.end()), is_param);
  });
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

// In `for outer in hl.tile(n): for inner in hl.tile(outer.begin, outer.end)`, no tile has the outer
// axis. It only shares out the range, among as many programs as run at once. Says if any does so.
bool GpuTileSizes::share_out_ranges() {
  bool has_any = false;
  for (int inner = 0; inner < std::ssize(axes_); ++inner) {
    if (!axes_[inner].in_loop || has_segments(inner)) continue;
    for (const Value* end : ends_of(inner)) {
      for (const Value* input : inputs_of(end)) {
        const Op* size = input->defined_by(OpKind::BlockSize);
        if (!size) continue;
        AxisChoice& outer = axes_[size->attributes.integer("axis")];
        if (!outer.in_grid || outer.access_rank > 0) continue;
        while (outer.entry && outer.size < outer.most && programs() > 4 * target_.num_sms &&
               outer.pieces() > 1) {
          outer.set(2 * outer.size);
        }
        axes_[inner].extent = outer.size;
        outer.most = outer.size;
        has_any = true;
      }
    }
  }
  return has_any;
}

// The least block size that holds so many and has no padding of its own.
int64_t GpuTileSizes::lanes_for(int axis, int64_t elements) const {
  const bool is_free =
      has_fixed_extent(axis) && !function_.axes[axis].attributes.flag("power_of_two");
  return is_free ? gpu_lanes_for({.block_size = elements}, target_) : next_power_of_two(elements);
}

// The loads and stores along the axis that have the most axes.
std::vector<Site> GpuTileSizes::largest_accesses(int axis) const {
  return filtered(sites_, [&](const Site& site) {
    return is_box_access(site.op) && has_axis(site, axis) &&
           axes_of(site) == axes_[axis].access_rank;
  });
}

// Of the widest element that those have.
int64_t GpuTileSizes::streamed_bytes(int axis) const {
  int64_t bytes = 1;
  for (const Site& site : largest_accesses(axis)) bytes = std::max(bytes, site.bytes);
  return bytes;
}

bool GpuTileSizes::is_largest(const Site& site) const {
  return std::ranges::none_of(sites_,
                              [&](const Site& other) { return axes_of(other) > axes_of(site); });
}

// How many tiles as large as the largest are loaded at once. Loads that a short loop repeats are
// many in all, mostly of the same elements, and are used as they come.
int64_t GpuTileSizes::loaded_tiles(int axis) const {
  const bool is_window = !has_long_loop();
  return std::ranges::count_if(sites_, [&](const Site& site) {
    const bool counts = site.op->is(OpKind::Load) || is_strided_gather(site, target_);
    return counts && has_axis(site, axis) && is_largest(site) &&
           !(is_window && is_in_loop(site.op));
  });
}

// Whether a load reaches beyond the tile's own place along the axis, as a stencil's do.
bool GpuTileSizes::has_halo(int axis) const {
  return std::ranges::any_of(largest_accesses(axis), [&](const Site& site) {
    if (!site.op->is(OpKind::Load)) return false;
    const BoxAccess box{site.op->result()->op};
    const auto dim = std::ranges::find(site.shape, Dim::of_axis(axis)) - site.shape.begin();
    return box.dims()[dim] >= 0 && box.origin(box.dims()[dim])->defined_by(OpKind::Add);
  });
}

// Whether all rows share as many bytes along the axis as one row has of its own, as in the product
// of a matrix and a vector, or in a function of every pair.
bool GpuTileSizes::reloads_for_each_row(int axis) const {
  const AxisChoice& use = axes_[axis];
  if (!use.entry || !use.contiguous || use.size >= use.extent) return false;
  const auto is_open_row = [&](const Dim& dim) {
    return dim.is_axis() && dim.axis != axis && axes_[dim.axis].in_grid && axes_[dim.axis].entry;
  };
  int64_t own = 0;
  int64_t shared = 0;
  bool has_rows = false;
  for (const Site& site : sites_) {
    if (!has_axis(site, axis)) continue;
    if (use.in_loop && has_trait(site.op->kind, kWrites)) return false;
    const bool is_own = std::ranges::any_of(site.shape, is_open_row);
    has_rows |= is_own;
    if (site.op->is(OpKind::Load) || (is_own && has_trait(site.op->kind, kWrites)))
      (is_own ? own : shared) += site.bytes;
  }
  return has_rows && shared > 0 && shared >= own;
}

// How far the axis grows before the others have had their turn.
int64_t GpuTileSizes::first_limit(int axis) const {
  const AxisChoice& use = axes_[axis];
  // One vector for each thread of a warp, so that a thread has several rows.
  if (reloads_for_each_row(axis))
    return target_.warp_size * target_.vector_bytes / streamed_bytes(axis);
  // Only along a halo do the loads of a larger tile overlap.
  const auto overlaps = [&](int64_t other) {
    return !axes_[other].contiguous && has_halo(static_cast<int>(other));
  };
  if (use.in_grid && !use.contiguous && !overlaps(axis) &&
      std::ranges::any_of(ascending(std::ssize(axes_)), overlaps)) {
    return 1;
  }
  // Three tiles of 64 cover 192 lanes with no padding.
  constexpr int64_t kMostPieces = 7;
  constexpr int64_t kLeastRunBytes = 64;
  const int64_t exact = power_of_two_in(use.extent);
  const bool has_runs = !use.contiguous || exact * streamed_bytes(axis) >= kLeastRunBytes;
  return use.in_grid && use.extent / exact <= kMostPieces && has_runs ? exact : INT64_MAX;
}

bool GpuTileSizes::has_long_loop() const {
  return has_op(*function_.body, is_long_plain_loop) ||
         std::ranges::any_of(
             axes_, [](const AxisChoice& each) { return each.in_loop && each.size < each.extent; });
}

// The sums that defer_reductions may make a loop carry.
int64_t GpuTileSizes::carried_tiles() const {
  return std::ranges::count_if(sites_, [](const Site& site) {
    return site.op->is(OpKind::Reduce) && !site.loops.empty() &&
           site.op->parent->parent->results.size() > 1;
  });
}

// In a small grid, such a kernel takes as long as one thread's arithmetic.
bool GpuTileSizes::is_long_formula() const {
  constexpr int64_t kLeastOps = 16;
  const auto computes = [&](const Site& site) {
    return is_elementwise(site.op->kind) && is_float(site.op->result()->dtype()) &&
           is_largest(site);
  };
  return std::ranges::count_if(sites_, computes) >= kLeastOps &&
         !has_op(*function_.body, [](Op* op) { return op->is(OpKind::For, OpKind::Reduce); });
}

// Whether loaded elements go through a function that takes many instructions, and meet no others.
// Warps then hide each other's waits only if there are many, with few elements each.
bool GpuTileSizes::is_costly_stream() const {
  if (function_.attributes.flag("fast_math")) return false;
  return std::ranges::any_of(sites_, [&](const Site& site) {
    using enum OpKind;
    const auto has_beside = [&](OpKind kind) {
      return std::ranges::any_of(sites_, [&](const Site& other) {
        return other.op->is(kind) && other.loops == site.loops && is_largest(other) &&
               (kind == Load || size_of(other.shape[other.op->attributes.integer("dim")]) > 1);
      });
    };
    return site.op->is(Div, FloorDiv, Mod, Exp, Exp2, Log, Log2, Log1p, Tanh, Erf, Sin, Cos, Pow) &&
           !is_constant(site.op->operands.back()) && is_largest(site) && has_beside(Load) &&
           !has_beside(Reduce);
  });
}

// While tiles stay small and the device stays full.
bool GpuTileSizes::may_double(int axis, int64_t sharers) const {
  const AxisChoice& use = axes_[axis];
  const int64_t tile = largest_tile_with(axis);
  const bool starves = use.in_grid && programs() * sharers < 4 * target_.num_sms;
  const bool shares_with_loop = has_long_loop();
  const int64_t loads = loaded_tiles(axis);
  const bool streams_bytes = streamed_bytes(axis) == 1 && loads == 1 && shares_with_loop;
  const int64_t stores = std::ranges::count_if(
      largest_accesses(axis), [](const Site& site) { return site.op->is(OpKind::Store); });
  const int64_t tiles = !shares_with_loop && is_costly_stream()
                            ? 4
                            : std::max({loads, stores / 2, std::min<int64_t>(carried_tiles(), 2)});
  // Such a loop hides its waits only if batch_trips has registers for several trips.
  const bool streams_in_trips = std::ranges::any_of(sites_, [&](const Site& site) {
    return site.op->is(OpKind::Load, OpKind::Gather) && has_axis(site, axis) && is_largest(site) &&
           is_long_plain_loop(site.op->parent->parent) &&
           is_innermost_loop(site.op->parent->parent);
  });
  const int64_t room =
      streams_in_trips ? kTileElements / 8 : kTileElements * (streams_bytes ? 2 : 1);
  const int64_t most = room / std::clamp<int64_t>(tiles, 1, 4);
  // Where no axis tells how many programs there are, a small grid loses less by large tiles than a
  // large one does by small tiles.
  // Beside a long loop, an SM with no program costs more than short runs do.
  const int64_t beside_loop = programs() * sharers <= target_.num_sms ? 8 : 32;
  const int64_t least = shares_with_loop    ? beside_loop
                        : !is_grid_known    ? 2048
                        : is_long_formula() ? 256
                                            : 512;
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
  if (!use.entry || 6 * use.pieces() * use.size <= 7 * use.extent) return;
  const int64_t beside = largest_tile_with(axis) / use.size;
  const bool takes_all = 2 * use.extent <= 3 * use.size ||
                         (!is_grid_known && 4 * use.extent * beside <= 5 * kTileElements);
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

// A thread gets twice as many bytes as it would wider elements. Warps that each fold rows of their
// own run best as blocks of their own, where there are enough.
void GpuTileSizes::fit_warps_to_bytes(int axis) {
  constexpr int64_t kWarps = 4;
  if (config_.num_warps != 0 || streamed_bytes(axis) != 1) return;
  const auto has_rows = [&](const AxisChoice& use) {
    return use.in_grid && use.entry && use.size >= kWarps * std::max(kWarps, use.least);
  };
  const auto rows = std::ranges::find_if(axes_, has_rows);
  const bool goes_alone = rows != axes_.end() && programs() >= 8 * target_.num_sms;
  if (goes_alone) rows->set(rows->size / kWarps);
  config_.num_warps = goes_alone ? 1 : kWarps;
}

int64_t GpuTileSizes::unusual_warps() const {
  constexpr int64_t kTinyTile = 256;
  // An SM holds twice as many such blocks, and their threads get vectors.
  if (largest_tile() <= kTinyTile && programs() >= 32 * target_.num_sms && !has_long_loop())
    return std::max<int64_t>(next_power_of_two(largest_tile()) / 4 / target_.warp_size, 1);
  return largest_tile() == kTileElements / 2 && is_costly_stream() ? 8 : 0;
}

void GpuTileSizes::choose_sizes(int64_t sharers) {
  config_.num_warps = given_warps_;
  hold_whole_rows();
  const Ints limits = mapped(ascending(std::ssize(axes_)),
                             [&](int64_t axis) { return first_limit(static_cast<int>(axis)); });
  const auto is_short = [&](int axis) {
    return axes_[axis].size < limits[axis] && may_double(axis, sharers);
  };
  const Ints reloaded = filtered(ascending(std::ssize(axes_)), [&](int64_t axis) {
    return axes_[axis].in_loop && reloads_for_each_row(static_cast<int>(axis));
  });
  grow_tiles([&](int axis) { return contains(reloaded, axis) && is_short(axis); });
  grow_tiles(is_short);
  grow_tiles([&](int axis) { return may_double(axis, sharers); });
  for (int axis = 0; axis < std::ssize(axes_); ++axis) even_out(axis);
  for (const int64_t axis : reloaded) fit_warps_to_bytes(static_cast<int>(axis));
  fit_short_segments();
}

}  // namespace tile
