#include "codegen/tune/gpu_defaults.h"

#include <algorithm>

#include <utility>

#include "codegen/analysis/dependence.h"
#include "codegen/passes/passes.h"
#include "codegen/tune/axis_survey.h"

namespace tile {
namespace {

// Elements that a program loads at once: enough in flight, yet many programs on a processor.
constexpr int64_t kTileElements = 4096;
// The most that one block holds in registers, and the widest side of a dot.
constexpr int64_t kRowElements = 32768;
constexpr int64_t kDotSide = 256;

// The bytes by which tiles do not fit, and then the cycles that the grid takes.
using Cost = std::pair<int64_t, double>;

class Chooser : AxisSurvey {
 public:
  Chooser(const Function& function, Config& config, const Target& target)
      : AxisSurvey(function, config), target_(target) {}

  // For each axis, the length of its chunks; 0 or less if it stays as it is.
  Ints roll_wide_rows() {
    Ints chunks(axes_.size());
    for (int i = 0; i < std::ssize(axes_); ++i) {
      const Attributes& facts = function_.axes[i].attributes;
      if (!facts.has("whole")) continue;
      const int64_t slot = facts.integer("reduction_slot", -1);
      int64_t& chunk = slot < 0 ? chunks[i] : config_.reduction_loops[slot];
      if (chunk == 0) chunk = default_chunk(i);
      if (chunk > 0) {
        axes_[i].size = std::min(axes_[i].size, chunk);
        axes_[i].in_loop = true;
      }
      chunks[i] = chunk;
    }
    return chunks;
  }

  void run() {
    roll_wide_rows();
    if (dots_.empty()) return grow_tiles([&](int i) { return may_double(i); });
    try_dot_sizes(0);
    axes_ = best_;
    for (AxisChoice& axis : axes_) {
      if (axis.entry) axis.set(axis.size);
    }
  }

 private:
  int64_t default_chunk(int i) const {
    const AxisChoice& axis = axes_[i];
    const int64_t beside = largest_tile_with(i) / std::max<int64_t>(axis.size, 1);
    const bool too_wide = axis.in_dot() ? axis.size > kDotSide : axis.size * beside > kRowElements;
    if (!too_wide || !can_roll(function_, i)) return Config::kWhole;
    return axis.in_dot() ? 64 : next_power_of_two(ceil_div(2 * kTileElements, beside));
  }

  // While tiles stay small and the device stays full.
  bool may_double(int i) const {
    const AxisChoice& axis = axes_[i];
    const int64_t tile = largest_tile_with(i);
    const bool starves = axis.in_grid && programs() < 4 * target_.processors;
    const bool shares_with_loop = std::ranges::any_of(axes_, &AxisChoice::in_loop);
    const int64_t most = kTileElements / std::clamp<int64_t>(axis.loads, 1, 4);
    return 2 * tile <= most && (!starves || tile < (shares_with_loop ? 32 : 512));
  }

  bool on_tensor_cores(const Op* dot) const {
    const Shape& shape = dot->result()->type.shape;
    const Shape batch(shape.begin(), shape.end() - 2);
    return target_.has_group_mma && bytes_of(dot->operand(0)->dtype()) == 2 &&
           size_of(shape.back()) <= kDotSide && elements(batch) == 1;
  }

  bool is_batch(size_t axis) const {
    return std::ranges::any_of(dots_, [&](const Op* dot) {
      const Shape& shape = dot->result()->type.shape;
      return std::count(shape.begin(), shape.end() - 2, Dim::of_axis(static_cast<int>(axis))) > 0;
    });
  }

  Ints candidates(const AxisChoice& axis) const {
    if (!axis.entry || !axis.in_dot()) return {axis.size};
    if (!on_tensor_cores(dots_[0])) return axis.dot_inner ? Ints{32, 16, 4} : Ints{64, 32, 16, 4};
    if (axis.dot_rows) return {64, 128};
    if (!axis.dot_columns) return {64};
    return axis.dot_inner ? Ints{128, 64, 32} : Ints{256, 128, 64, 32};
  }

  void try_dot_sizes(size_t next) {
    if (next == axes_.size()) {
      const Cost cost = estimate_cost();
      if (cost < best_cost_) {
        best_cost_ = cost;
        best_ = axes_;
      }
      return;
    }
    for (const int64_t size : is_batch(next) ? Ints{1} : candidates(axes_[next])) {
      if (axes_[next].entry) axes_[next].set(size);
      try_dot_sizes(next + 1);
    }
  }

  bool streams(const Shape& shape) const {
    return std::ranges::any_of(
        shape, [&](const Dim& dim) { return dim.is_axis() && axes_[dim.axis].in_loop; });
  }

  // Whether the operand is computed from another dot, and so never leaves the registers.
  static bool is_chained(const Value* operand) {
    return std::ranges::any_of(inputs_of(operand),
                               [](const Value* input) { return input->defined_by(OpKind::Dot); });
  }

  // From a processor's rates of arithmetic and of reading L2.
  Cost estimate_cost() const {
    constexpr double kBytesPerCycle = 48;
    constexpr double kStepCycles = 60;
    constexpr double kProgramCycles = 1500;
    double arithmetic = 0;
    int64_t streamed = 0;
    int64_t resident = 0;
    int64_t registers = 0;
    for (const Op* dot : dots_) {
      const Shape& result = dot->result()->type.shape;
      const int64_t rows = size_of(result[result.size() - 2]);
      const bool fast = on_tensor_cores(dot);
      const int64_t threads = fast && rows <= 64 ? 128 : 256;
      const int64_t products = elements(result) * size_of(dot->operand(0)->type.shape.back());
      // One warpgroup leaves the tensor cores idle whenever it does anything else.
      const double rate = !fast ? 64 : threads == 128 ? 1500 : 2048;
      arithmetic += static_cast<double>(products) / rate;
      registers += elements(result) / threads * (fast ? 1 : 3);
      for (const Value* operand : {dot->operand(0), dot->operand(1)}) {
        const Shape& shape = operand->type.shape;
        if (fast && operand == dot->operand(0) && is_chained(operand)) {
          registers += elements(shape) / threads / 2;
        } else {
          (streams(shape) ? streamed : resident) += elements(shape) * bytes_of(operand->dtype());
        }
      }
    }
    double steps = 1;
    for (const AxisChoice& axis : axes_)
      steps *= axis.in_loop ? static_cast<double>(axis.pieces()) : 1;
    const double step = std::max(arithmetic, static_cast<double>(streamed) / kBytesPerCycle);
    const auto waves = static_cast<double>(ceil_div(programs(), target_.processors));
    const int64_t excess =
        std::max<int64_t>(registers - 180, 0) * 1024 +
        std::max<int64_t>(2 * streamed + resident + 16384 - target_.shared_bytes, 0);
    return {excess, waves * (steps * (step + kStepCycles) + kProgramCycles)};
  }

  const Target& target_;
  std::vector<AxisChoice> best_;
  Cost best_cost_{INT64_MAX, 0};
};

}  // namespace

void limit_gpu_rows(Function& function, Config config, const Target& target) {
  const Ints chunks = Chooser(function, config, target).roll_wide_rows();
  for (size_t i = 0; i < chunks.size(); ++i) {
    if (chunks[i] > 0) function.axes[i].attributes.set("chunk", chunks[i]);
  }
  for (Op* dot : find_all(*function.body, OpKind::Dot)) {
    const Dim& depth = dot->operand(0)->type.shape.back();
    if (depth.is_axis() && function.axes[depth.axis].attributes.has("whole"))
      dot->attributes.set("whole_depth", 1);
  }
}

void choose_gpu_defaults(const Function& function, Config& config, const Target& target) {
  Chooser(function, config, target).run();
}

}  // namespace tile
