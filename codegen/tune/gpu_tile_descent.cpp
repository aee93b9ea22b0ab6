// The rules of gpu_tile_sizes.cpp see only the tiles. What a thread needs of registers, what
// threads compute twice, and how a warp's addresses spread show only in the schedule. So their
// choice is priced, and changed a step at a time for as long as that pays:
//
//   out[k, t] = f(x[t, k, 0]).T    [3072, 1] -> [1536, 2] -> ... -> [96, 32], to read whole lines
#include "codegen/tune/gpu_tile_descent.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "codegen/analysis/sharing.h"
#include "codegen/gpu/survey/survey.h"

namespace tile {
namespace {

constexpr size_t kMostPrices = 64;
constexpr size_t kMostPricedOps = 32768;  // So a very long kernel gets fewer.
// By which a price must fall, in each step and in all, since it is only rough.
constexpr double kGainOfStep = 1.02;
constexpr double kGainOfAll = 1.12;
// Those of a larger block wait for each other more than a price shows.
constexpr int64_t kUsualWarps = 8;
constexpr double kCostOfMoreWarps = 1.06;
// A price is least sure of a thread that needs more, so no step leads there.
constexpr int64_t kRoomyRegisters = 128;

// Which size is halved and which is doubled, or -1; and how often the warps are doubled.
struct Step {
  int64_t halved = -1;
  int64_t doubled = -1;
  int warps = 0;
  bool pads = false;  // It doubles to a power of two, even where less would cover the range.
  double parts = 1;   // The factor for those of a loop that is split.
};

std::vector<Step> steps_among(const OpenChoices& open) {
  std::vector<Step> steps;
  if (open.parts) steps = {{.parts = 0}, {.parts = 0.5}, {.parts = 2}, {.parts = 8}};
  const int64_t sizes = std::ssize(open.sizes);
  for (const int64_t i : descending(sizes)) steps.push_back({.halved = i});
  if (open.warps) steps.insert(steps.end(), {{.warps = 1}, {.warps = -1}});
  for (const int64_t i : descending(sizes)) {
    steps.insert(steps.end(), {{.doubled = i}, {.doubled = i, .pads = true}});
    if (open.warps) steps.insert(steps.end(), {{-1, i, 1}, {i, -1, -1}});
    for (const int64_t other : descending(sizes)) {
      if (other != i) steps.push_back({i, other});
    }
  }
  return steps;
}

class Descent {
 public:
  Descent(const GuessedFunction& function, const OpenChoices& open, const Target& target)
      : function_(function), open_(open), target_(target) {}

  Config from(const Config& start) {
    const Trial first = priced(start);
    if (!std::isfinite(first.seconds) || first.seconds < kGainOfAll * first.least_seconds) {
      return start;
    }
    const size_t ops = find_all(*function_.guessed.body, [](Op*) { return true; }).size();
    const size_t budget = std::min(kMostPrices, kMostPricedOps / ops);
    Trial best = first;
    const auto improves = [&](const Step& step) {
      const std::optional<Config> next = after(best, step);
      if (!next || tried_.size() >= budget || contains(tried_, *next)) return false;
      const Trial trial = priced(*next);
      if (trial.registers > std::max(first.registers, kRoomyRegisters)) return false;
      if (kGainOfStep * trial.seconds >= best.seconds) return false;
      best = trial;
      return true;
    };
    for (double before = HUGE_VAL; best.seconds < before;) {
      before = best.seconds;
      for (const Step& step : steps_among(open_)) {
        while (improves(step)) {
        }
      }
    }
    return kGainOfAll * best.seconds < first.seconds ? best.config : start;
  }

 private:
  struct Trial {
    Config config;
    int64_t warps = 0;
    int64_t registers = 0;
    double seconds = 0;
    double least_seconds = 0;  // If only the memory and the launch took any.
  };

  Trial priced(const Config& config) try {
    const SmRates& rates = rates_of(target_, /*has_dots=*/false);
    Trial trial{tried_.emplace_back(config)};
    for (Schedule& each : schedules_of(function_, config, target_)) {
      // A pass that asks for more blocks on an SM knows better than the estimate that they fit.
      each.most_registers = std::min(target_.registers / each.threads, kMostRegisters);
      trial.registers = std::max(trial.registers, each.registers);
      if (each.shared_bytes > target_.shared_bytes) trial.seconds = HUGE_VAL;
      if (trial.warps == 0) trial.warps = each.threads / target_.warp_size;
      trial.seconds += price_of(each, rates, target_).seconds;
      trial.least_seconds += price_of({.memory_bytes = each.memory_bytes}, rates, target_).seconds;
    }
    if (trial.warps > kUsualWarps) trial.seconds *= kCostOfMoreWarps;
    return trial;
  } catch (const UserError&) {
    return {.config = config, .seconds = HUGE_VAL};
  } catch (const InternalError&) {
    // If it is compiled all the same, that says why.
    return {.config = config, .seconds = HUGE_VAL};
  }

  std::optional<Config> after(const Trial& trial, const Step& step) const {
    Config config = trial.config;
    for (const int64_t i : {step.halved, step.doubled}) {
      if (i < 0) continue;
      const OpenChoices::Size& open = open_.sizes[i];
      int64_t& entry = (config.*open.list)[open.slot];
      const int64_t old = entry == Config::kWhole ? open.most : entry;
      // Vectors need aligned tiles.
      const auto half =
          old % 16 == 0 ? old / 2 : static_cast<int64_t>(std::bit_floor<uint64_t>(old - 1));
      const int64_t most = old < open.whole && !step.pads ? open.whole : open.most;
      const int64_t size = i == step.halved ? half : std::min(2 * old, most);
      if (size < open.least || (i == step.doubled && size <= old)) return std::nullopt;
      entry = size;
    }
    if (step.parts != 1) {
      const auto parts = static_cast<int64_t>(
          step.parts * static_cast<double>(std::max<int64_t>(config.loop_splits, 1)));
      if (parts > kMostSplits) return std::nullopt;
      config.loop_splits = parts > 1 ? parts : 0;
    }
    if (step.warps == 0) return config;
    config.num_warps = step.warps > 0 ? 2 * trial.warps : trial.warps / 2;
    if (config.num_warps == 0 || config.num_warps * target_.warp_size > target_.max_threads)
      return std::nullopt;
    return config;
  }

  const GuessedFunction& function_;
  const OpenChoices& open_;
  const Target& target_;
  std::vector<Config> tried_;
};

}  // namespace

Config cheaper_tiles(const GuessedFunction& function, const Config& start, const OpenChoices& open,
                     const Target& target) {
  if (steps_among(open).empty()) return start;
  return Descent(function, open, target).from(start);
}

}  // namespace tile
