#include "codegen/tune/backends.h"

#include <algorithm>

#include "codegen/analysis/axis_survey.h"
#include "codegen/passes/passes.h"
#include "codegen/tune/cpu_dots.h"

namespace tile {
namespace {

constexpr int64_t kElementBytes = 4;
// A few tiles of this size fit in the first cache, and a program is still worth starting.
constexpr int64_t kTileElements = 4096;
// The least that is worth reading from one place: a few cache lines.
constexpr int64_t kRunElements = 64;

// The packing of each operand of a dot is shared by the other's side of the tile.
constexpr int64_t kDotSide = 512;
constexpr int64_t kDotDepth = 256;  // Twice that where two elements fill a word.
// A dot with few rows or columns waits for memory, which likes long runs.
constexpr int64_t kFewRows = 32;
constexpr int64_t kStreamedRun = 2048;
// Where one dot feeds another, the tile between them is swept several times.
constexpr int64_t kChainedRows = 128;
// Down to this side, a dot's tile is halved just to even out the threads' shares.
constexpr int64_t kEvenedSide = 128;

class Chooser : AxisSurvey {
 public:
  Chooser(const Function& function, Config& config, const Target& target)
      : AxisSurvey(function, config), target_(target) {}

  void run() {
    for (AxisChoice& axis : axes_) {
      if (axis.entry) axis.set(std::min(first_size(axis), next_power_of_two(axis.extent)));
    }
    roll_wide_rows();
    if (dots_.empty()) {
      grow_tiles([&](int i) { return may_double(i); });
    } else {
      shrink_dots();
    }
  }

 private:
  int64_t cache_elements() const { return target_.cache_bytes / kElementBytes; }

  int64_t first_size(const AxisChoice& axis) const {
    if (!axis.in_dot()) return axis.contiguous ? kRunElements : 1;
    const auto is_chained = [](const AxisChoice& other) {
      return other.dot_inner && (other.dot_columns || other.dot_rows) && other.entry;
    };
    if (std::ranges::any_of(axes_, is_chained)) return axis.in_loop ? kDotDepth : kChainedRows;
    if (are_few(/*from_last=*/2) || are_few(/*from_last=*/1))
      return &axis == streamed_axis() ? kStreamedRun : kRunElements;
    if (!axis.dot_inner) return kDotSide;
    return has_matrix_dots() ? 2 * kDotDepth : kDotDepth;
  }

  // Of each dot's rows or columns.
  bool are_few(size_t from_last) const {
    const auto is_long = [&](const Op* dot) {
      const Shape& shape = dot->result()->type.shape;
      return extent_of({shape[shape.size() - from_last]}) > kFewRows;
    };
    return std::ranges::none_of(dots_, is_long);
  }

  // The one along which the most bytes are neighbours, if any.
  const AxisChoice* streamed_axis() const {
    const auto bytes = [&](const Site& site) { return distinct_bytes(site); };
    const Site& largest = *std::ranges::max_element(sites_, {}, bytes);
    return largest.run && largest.run->is_axis() ? &axes_[largest.run->axis] : nullptr;
  }

  bool has_matrix_dots() const {
    return std::ranges::all_of(dots_,
                               [&](const Op* dot) { return cpu::takes_pairs(target_, dot); });
  }

  // A row that stays in the cache is best held whole, as nothing is then computed twice.
  void roll_wide_rows() {
    for (int i = 0; i < std::ssize(axes_); ++i) {
      const Attributes& facts = function_.axes[i].attributes;
      if (!facts.has("reduction_slot")) continue;
      int64_t& chunk = config_.reduction_loops[facts.integer("reduction_slot")];
      AxisChoice& axis = axes_[i];
      if (chunk == 0) {
        const int64_t tile = largest_tile_with(i);
        const bool is_too_wide = axis.in_dot() ? axis.size > kDotSide : tile > cache_elements();
        const int64_t fitting =
            next_power_of_two(ceil_div(kTileElements * axis.size, std::max<int64_t>(tile, 1)));
        const int64_t length = axis.in_dot() ? kDotDepth : std::max(fitting, kRunElements);
        chunk = is_too_wide && can_roll(function_, i) ? length : Config::kWhole;
      }
      if (chunk > 0) {
        axis.size = std::min(axis.size, chunk);
        axis.in_loop = true;
      }
    }
  }

  // Hints are rough and threads run unevenly, so each should get several programs.
  bool has_programs(int64_t for_each_thread) const {
    return target_.cpu_threads == 1 || programs() >= for_each_thread * target_.cpu_threads;
  }

  bool may_double(int i) const {
    if (2 * largest_tile_with(i) > kTileElements) return false;
    // With a loop, even a small tile may be a lot of work.
    return !axes_[i].in_grid || std::ranges::none_of(axes_, &AxisChoice::in_loop) ||
           has_programs(8);
  }

  bool dots_fit() const {
    int64_t bytes = 0;
    for (const Op* dot : dots_) {
      bytes += reused_bytes(target_, dot, elements(dot->operand(1)->type.shape),
                            elements(dot->result()->type.shape));
    }
    return bytes <= room_for_dots(target_);
  }

  // Halves the longest side, the last of equals, until the dots fit the cache and fill the threads.
  // A matrix unit waits for its operands, so it gains more from a large tile than from even shares.
  void shrink_dots() {
    while (true) {
      AxisChoice* longest = nullptr;
      for (AxisChoice& axis : axes_) {
        const bool can_halve =
            axis.entry && axis.in_grid && axis.size / 2 >= std::max(axis.least, kRunElements);
        if (can_halve && (!longest || axis.size >= longest->size)) longest = &axis;
      }
      if (!longest) return;
      const bool evens_out = longest->size > kEvenedSide && !has_matrix_dots();
      if (dots_fit() && has_programs(evens_out ? 4 : 2)) return;
      longest->set(longest->size / 2);
    }
  }

  const Target& target_;
};

}  // namespace

void choose_cpu_defaults(const Function& traced, Config& config, const Target& target) {
  Chooser(traced, config, target).run();
}

}  // namespace tile
