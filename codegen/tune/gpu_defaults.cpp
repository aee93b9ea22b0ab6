#include "codegen/tune/gpu_defaults.h"

#include <algorithm>
#include <limits>

#include "codegen/ir/access.h"
#include "codegen/passes/passes.h"

namespace tile {
namespace {

// Elements in a program's largest tile: enough loads in flight, and many programs on a processor.
constexpr int64_t kTileElements = 4096;
// The most that one block holds in registers, and the widest side of a dot.
constexpr int64_t kRowElements = 32768;
constexpr int64_t kDotSide = 256;

struct AxisChoice {
  int64_t size = 1;
  int64_t extent = 1;
  int64_t least = 1;
  int64_t most = 1;
  int64_t* entry = nullptr;  // In the config, if it is open.
  bool in_grid = false;
  bool in_loop = false;
  bool contiguous = false;
  bool dot_rows = false;
  bool dot_columns = false;
  bool dot_inner = false;

  bool in_dot() const { return dot_rows || dot_columns || dot_inner; }
  int64_t pieces() const { return ceil_div(extent, size); }
  void set(int64_t wanted) { *entry = size = std::max(std::min(wanted, most), least); }
};

class Chooser {
 public:
  Chooser(const Function& function, Config& config, const Target& target)
      : function_(function), config_(config), target_(target) {
    for (const Axis& axis : function.axes) axes_.push_back(read_axis(axis.attributes));
    walk(*function.body, [&](Op* op) { survey(op); });
  }

  void run() {
    roll_wide_rows();
    if (dots_.empty()) return grow_tiles();
    try_dot_sizes(0);
    axes_ = best_;
    for (AxisChoice& axis : axes_) {
      if (axis.entry) axis.set(axis.size);
    }
  }

 private:
  AxisChoice read_axis(const Attributes& facts) {
    AxisChoice axis;
    axis.size = facts.integer("size", 1);
    axis.extent = std::max<int64_t>(facts.integer("hint", axis.size), 1);
    if (!facts.has("slot")) return axis;
    axis.in_grid = true;
    axis.least = facts.integer("min", 1);
    axis.most = facts.integer("max", INT32_MAX);
    int64_t& entry = config_.block_sizes[facts.integer("slot")];
    axis.size = std::max<int64_t>(entry, 1);
    if (entry == 0) {
      axis.entry = &entry;
      axis.set(1);
    }
    return axis;
  }

  void mark(const Dim& dim, bool AxisChoice::* role) {
    if (dim.is_axis()) axes_[dim.axis].*role = true;
  }

  void survey(Op* op) {
    for (const auto& result : op->results) note_shape(result->type.shape);
    if (op->is(OpKind::For)) {
      if (const Op* step = ForOp{op}.step()->defined_by(OpKind::BlockSize)) {
        AxisChoice& axis = axes_[step->attributes.integer("axis")];
        axis.in_loop = true;
        axis.in_grid = false;
      }
    } else if (is_box_access(op)) {
      const BoxAccess box{op};
      for (int i = 0; i < box.rank(); ++i) {
        if (box.tensor().is_contiguous(box.dims()[i])) {
          mark(box.value()->type.shape[i], &AxisChoice::contiguous);
        }
      }
    } else if (op->is(OpKind::Dot)) {
      dots_.push_back(op);
      const Shape& result = op->result()->type.shape;
      mark(result[result.size() - 2], &AxisChoice::dot_rows);
      mark(result.back(), &AxisChoice::dot_columns);
      mark(op->operand(0)->type.shape.back(), &AxisChoice::dot_inner);
    }
  }

  void note_shape(const Shape& shape) {
    if (std::ranges::find(shapes_, shape) == shapes_.end()) shapes_.push_back(shape);
  }

  int64_t size_of(const Dim& dim) const { return dim.is_axis() ? axes_[dim.axis].size : dim.size; }

  int64_t elements(const Shape& shape) const {
    int64_t product = 1;
    for (const Dim& dim : shape) product *= size_of(dim);
    return product;
  }

  int64_t largest_tile_with(int axis) const {
    int64_t largest = axes_[axis].size;
    for (const Shape& shape : shapes_) {
      if (std::ranges::count(shape, Dim::of_axis(axis)) > 0) {
        largest = std::max(largest, elements(shape));
      }
    }
    return largest;
  }

  int64_t programs() const {
    int64_t product = 1;
    for (size_t i = 0; i < axes_.size(); ++i) {
      const bool is_fixed_loop = !axes_[i].in_loop && !function_.axes[i].attributes.has("whole");
      if (axes_[i].in_grid || is_fixed_loop) product *= axes_[i].pieces();
    }
    return product;
  }

  void roll_wide_rows() {
    for (int i = 0; i < std::ssize(axes_); ++i) {
      const Attributes& facts = function_.axes[i].attributes;
      if (!facts.has("reduction_slot")) continue;
      int64_t& chunk = config_.reduction_loops[facts.integer("reduction_slot")];
      AxisChoice& axis = axes_[i];
      if (chunk == 0) {
        const int64_t beside = largest_tile_with(i) / std::max<int64_t>(axis.size, 1);
        const bool too_wide =
            axis.in_dot() ? axis.size > kDotSide : axis.size * beside > kRowElements;
        const int64_t length =
            axis.in_dot() ? 64 : next_power_of_two(ceil_div(2 * kTileElements, beside));
        chunk = too_wide && can_roll(function_, i) ? length : Config::kWhole;
      }
      if (chunk > 0) {
        axis.size = std::min(axis.size, chunk);
        axis.in_loop = true;
      }
    }
  }

  // Doubles axes in turn, contiguous ones first, while tiles stay small and the device stays full.
  void grow_tiles() {
    for (const bool contiguous : {true, false}) {
      for (bool grew = true; grew;) {
        grew = false;
        for (int i = static_cast<int>(axes_.size()) - 1; i >= 0; --i) {
          if (axes_[i].contiguous == contiguous) grew |= try_doubling(i);
        }
      }
    }
  }

  bool try_doubling(int i) {
    AxisChoice& axis = axes_[i];
    if (!axis.entry || axis.size >= axis.extent || 2 * axis.size > axis.most) return false;
    const int64_t tile = largest_tile_with(i);
    const bool starves = axis.in_grid && programs() < 4 * target_.processors;
    const bool shares_with_loop = std::ranges::any_of(axes_, &AxisChoice::in_loop);
    if (2 * tile > kTileElements || (starves && tile >= (shares_with_loop ? 32 : 512)))
      return false;
    axis.set(2 * axis.size);
    return true;
  }

  bool on_tensor_cores(const Op* dot) const {
    return target_.has_group_mma && bytes_of(dot->operand(0)->dtype()) == 2;
  }

  Ints candidates(const AxisChoice& axis) const {
    if (!axis.entry || !axis.in_dot()) return {axis.size};
    if (!on_tensor_cores(dots_[0])) return axis.dot_inner ? Ints{32, 16} : Ints{64, 32, 16};
    if (axis.dot_rows) return {128, 64};
    if (!axis.dot_columns) return {64};
    return axis.dot_inner ? Ints{128, 64, 32} : Ints{256, 128, 64, 32};
  }

  void try_dot_sizes(size_t next) {
    if (next == axes_.size()) {
      const double cost = estimate_cycles();
      if (cost < best_cost_) {
        best_cost_ = cost;
        best_ = axes_;
      }
      return;
    }
    for (const int64_t size : candidates(axes_[next])) {
      if (axes_[next].entry) axes_[next].set(size);
      try_dot_sizes(next + 1);
    }
  }

  bool streams(const Shape& shape) const {
    return std::ranges::any_of(
        shape, [&](const Dim& dim) { return dim.is_axis() && axes_[dim.axis].in_loop; });
  }

  // Whether the operand is computed from another dot, and so never leaves the registers.
  bool is_chained(const Shape& shape) const {
    return std::ranges::any_of(dots_, [&](Op* dot) { return dot->result()->type.shape == shape; });
  }

  // The time of the whole grid, from a processor's rates of arithmetic and of reading L2. Tiles
  // that do not fit cost so much that the least excess wins.
  double estimate_cycles() const {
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
        if (fast && operand == dot->operand(0) && is_chained(shape)) {
          registers += elements(shape) / threads / 2;
        } else {
          (streams(shape) ? streamed : resident) += elements(shape) * bytes_of(operand->dtype());
        }
      }
    }
    int64_t steps = 1;
    for (const AxisChoice& axis : axes_) steps *= axis.in_loop ? axis.pieces() : 1;
    const double step = std::max(arithmetic, static_cast<double>(streamed) / kBytesPerCycle);
    const auto waves = static_cast<double>(ceil_div(programs(), target_.processors));
    const int64_t excess =
        std::max<int64_t>(registers - 180, 0) * 1024 +
        std::max<int64_t>(2 * streamed + resident + 16384 - target_.shared_bytes, 0);
    return waves * (static_cast<double>(steps) * (step + kStepCycles) + kProgramCycles) +
           1e15 * static_cast<double>(excess);
  }

  const Function& function_;
  Config& config_;
  const Target& target_;
  std::vector<AxisChoice> axes_;
  std::vector<Shape> shapes_;
  std::vector<Op*> dots_;
  std::vector<AxisChoice> best_;
  double best_cost_ = std::numeric_limits<double>::infinity();
};

}  // namespace

void choose_gpu_defaults(const Function& function, Config& config, const Target& target) {
  Chooser(function, config, target).run();
}

}  // namespace tile
