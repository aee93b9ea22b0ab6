// The first pick for a kernel with dots: a search in which prices stand for measurements. It prices
// the tiles with the best estimates, and from the best of those changes one choice at a time.
#include <algorithm>
#include <cmath>

#include "codegen/tune/gpu_dots.h"
#include "codegen/tune/search.h"

namespace tile {
namespace {

// The best tilings with no split, and with any: estimates of splits are too hopeful to mix them.
constexpr size_t kSeeds = 10;
constexpr size_t kSplitSeeds = 7;
constexpr size_t kMostPrices = 56;
constexpr int64_t kModestSize = 64;
// A price is least sure of a spill, and so any config that avoids one is preferred.
constexpr double kCostOfSpill = 4;
// And one that comes near to it must gain a little.
constexpr int64_t kCrowdedRegisters = 196;
constexpr double kCostOfCrowding = 1.04;
// What a key must gain before it is taken from the passes. A split's price is less sure, and least
// where a spec has several loops, whose lengths its host code has often shared out already.
constexpr double kCostOfKey = 1.04;
constexpr double kCostOfSplit = 1.06;
constexpr double kCostOfSplitAmongLoops = 1.25;

bool is_size(const Knob& knob) {
  return knob.key == Key::BlockSize || knob.key == Key::ReductionLoop;
}

// Whether the value is below the other, where a whole row or an open count is the highest.
bool comes_before(int64_t a, int64_t b) { return a > 0 && (b <= 0 || a < b); }

}  // namespace

bool GpuDotModel::is_given(const Knob& knob) const {
  if (knob.key == Key::ReductionLoop) return given_chunks_[knob.index] != 0;
  if (knob.key != Key::BlockSize) return read(knob, function_, config_).has_value();
  return !contains(axes_, &config_.block_sizes[knob.index], &AxisChoice::entry);
}

// Whether it is the block size of an axis that passes the test.
bool GpuDotModel::sizes_axis(const Knob& knob, const std::function<bool(size_t)>& test) const {
  return knob.key == Key::BlockSize &&
         std::ranges::any_of(ascending(std::ssize(axes_)), [&](int64_t i) {
           return function_.axes[i].attributes.integer("slot", -1) == knob.index && test(i);
         });
}

// Axes whose tiles meet must have one block size. An open one follows any other.
Config GpuDotModel::lined_up(Config config) const {
  for (size_t i = 0; i < axes_.size(); ++i) {
    for (size_t j = 0; j < axes_.size() && axes_[i].entry; ++j) {
      const Attributes& other = function_.axes[j].attributes;
      const bool leads = axes_[j].entry ? j < i : !other.flag("whole") && !other.has("of");
      if (groups_[j] != groups_[i] || !leads) continue;
      config.block_sizes[function_.axes[i].attributes.integer("slot")] =
          other.has("slot") ? config.block_sizes[other.integer("slot")] : other.integer("size");
    }
  }
  return config;
}

// Each begins at a size that nearly any kernel can have.
std::vector<Knob> GpuDotModel::open_knobs(const std::vector<Key>& keys) const {
  std::vector<Knob> open;
  for (Knob& knob : knobs()) {
    const auto is_same = [&](const Knob& other) {
      return other.key == knob.key && other.index == knob.index;
    };
    // Only the number of programs says whether a split pays.
    if (knob.key == Key::LoopSplits && !is_grid_known) continue;
    if (!contains(keys, knob.key) || is_given(knob) || std::ranges::any_of(open, is_same)) continue;
    // An odd depth gains little, and mostly just below the most registers, where a spill is near.
    if (sizes_axis(knob, [&](size_t i) { return axes_[i].dot_inner && !axes_[i].dot_rows; }))
      std::erase_if(knob.values, [](int64_t size) { return power_of_two_in(size) != size; });
    if (knob.key == Key::BlockSize && !knob.values.empty()) {
      const auto distance = [](int64_t size) { return doublings_between(size, kModestSize); };
      knob.start = std::ranges::min(knob.values, {}, distance);
    }
    if (sizes_axis(knob, [&](size_t i) { return is_batch(i); }) && !knob.values.empty())
      knob.start = knob.values[0];
    if (!contains(knob.values, knob.start)) knob.values.push_back(knob.start);
    if (knob.key != Key::Lag) std::ranges::sort(knob.values, comes_before);
    open.push_back(std::move(knob));
  }
  return open;
}

void GpuDotModel::choose_among(const std::vector<Key>& keys, double cost_of_split) {
  std::vector<Knob> knobs = open_knobs(keys);
  const auto config_at = [&](const Point& point) {
    Config config = config_;
    for (size_t i = 0; i < knobs.size(); ++i) {
      const int64_t value = knobs[i].values[point[i]];
      if (is_size(knobs[i]) || value != knobs[i].start) write(knobs[i], value, function_, config);
    }
    return lined_up(config);
  };

  Landscape tiles;
  for (const Knob& knob : knobs) {
    tiles.dimensions.push_back({.size = static_cast<int>(knob.values.size()),
                                .is_ordered = is_size(knob) || knob.key == Key::LoopSplits});
    tiles.first.push_back(
        static_cast<int>(std::ranges::find(knob.values, knob.start) - knob.values.begin()));
  }
  const auto is_ignored = [given = estimate(config_at(tiles.first)).ignored](
                              const Prediction& made) { return (made.ignored & ~given) != 0; };
  // Only the passes know whether the loops can be split at all.
  for (size_t i = 0; i < knobs.size(); ++i) {
    if (knobs[i].key != Key::LoopSplits || knobs[i].values.size() < 2) continue;
    Point split = tiles.first;
    split[i] = split[i] == 1 ? 0 : 1;
    if (priced(config_at(split)).seconds != priced(config_at(tiles.first)).seconds) continue;
    knobs[i].values = {knobs[i].start};
    tiles.dimensions[i].size = 1;
    tiles.first[i] = 0;
  }
  // Estimates can hardly tell the other choices apart, which would only crowd these out.
  const auto varies = mapped(knobs, [&](const Knob& knob) {
    return sizes_axis(knob, [&](size_t i) {
      return !is_batch(i) && (axes_[i].in_grid || axes_[i].dot_rows || axes_[i].dot_columns);
    });
  });
  bool splits = false;
  tiles.predict = [&](const Point& point) -> std::optional<double> {
    for (size_t i = 0; i < knobs.size(); ++i) {
      const bool is_changed = point[i] != tiles.first[i];
      if (knobs[i].key == Key::LoopSplits ? is_changed != splits : is_changed && !varies[i])
        return std::nullopt;
    }
    const Prediction made = estimate(config_at(point));
    return made.pressure > 1 || is_ignored(made) ? std::nullopt : std::optional(made.seconds);
  };
  const auto cost = [&](const Point& point) {
    const Config config = config_at(point);
    if (is_ignored(estimate(config))) return HUGE_VAL;
    const Prediction made = priced(config);
    double weighted = made.seconds * (made.pressure > 1 ? kCostOfSpill * made.pressure : 1);
    if (made.registers > kCrowdedRegisters) weighted *= kCostOfCrowding;
    for (size_t i = 0; i < knobs.size(); ++i) {
      // Its rows in shared memory are narrower than the banks.
      const int64_t value = knobs[i].values[point[i]];
      if (is_size(knobs[i]) && value > kModestSize && value % kModestSize != 0)
        weighted *= kCostOfKey;
      if (point[i] == tiles.first[i]) continue;
      // Of tiles that live in memory, the passes know best how many threads they need.
      if (knobs[i].key == Key::Warps && made.pressure > 2) return HUGE_VAL;
      if (!is_size(knobs[i]))
        weighted *= knobs[i].key == Key::LoopSplits ? cost_of_split : kCostOfKey;
      // Many small blocks hide each other's loads better than a price shows.
      if (sizes_axis(knobs[i], [&](size_t axis) { return is_batch(axis); })) weighted *= kCostOfKey;
    }
    return weighted;
  };
  std::vector<Point> seeds = rank(tiles, kSeeds);
  // The least of every size fits if anything does.
  Point& least = seeds.emplace_back(tiles.first);
  for (size_t i = 0; i < knobs.size(); ++i) least[i] = is_size(knobs[i]) ? 0 : least[i];
  splits = true;
  if (const auto parts = std::ranges::find(knobs, Key::LoopSplits, &Knob::key);
      parts != knobs.end()) {
    std::ranges::copy(rank(tiles, kSplitSeeds), std::back_inserter(seeds));
    // A whole cluster may pay where two parts do not, and so no descent would reach it.
    const auto cluster = std::ranges::find(parts->values, target_.max_cluster);
    if (cluster != parts->values.end())
      seeds.emplace_back(tiles.first)[parts - knobs.begin()] =
          static_cast<int>(cluster - parts->values.begin());
  }
  const bool has_choice =
      std::ranges::any_of(knobs, [](const Knob& knob) { return knob.values.size() > 1; });
  config_ =
      config_at(has_choice ? descend(tiles.dimensions, seeds, cost, kMostPrices) : tiles.first);
}

void GpuDotModel::choose() {
  // A config that gives every block size gets no split that it did not ask for.
  const bool is_open = std::ranges::any_of(axes_, &AxisChoice::entry);
  choose_among(is_open ? std::vector{Key::BlockSize, Key::ReductionLoop, Key::LoopSplits}
                       : std::vector<Key>{},
               kCostOfSplitAmongLoops);
}

void GpuDotModel::choose_every_key() {
  choose_among(
      {Key::BlockSize, Key::ReductionLoop, Key::LoopSplits, Key::Warps, Key::Stages, Key::Lag},
      kCostOfSplit);
}

}  // namespace tile
