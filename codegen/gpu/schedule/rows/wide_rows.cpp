#include "codegen/gpu/schedule/rows/wide_rows.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "codegen/analysis/axes.h"
#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/analysis/trip_counts.h"
#include "codegen/gpu/layout/lanes.h"
#include "codegen/gpu/passes.h"
#include "codegen/passes/passes.h"

namespace tile {
namespace {

// Of what a block holds. Several must share an SM, for loads to overlap the rest.
constexpr int64_t kUsualChunkBytes = 32 << 10;
constexpr int64_t kMostChunkBytes = 128 << 10;

// Such a sum shares the loop of the maximum that it needs.
bool sums_exponentials(const Op* reduce) {
  const Value* terms = reduce->operand(0);
  if (terms->defined_by(OpKind::Mask)) terms = terms->op->operand(0);
  return (terms->defined_by(OpKind::Exp) || terms->defined_by(OpKind::Exp2)) &&
         !is_narrow_float(terms->dtype());
}

// The bytes of each column that are loaded for a reduction along the axis, if its result meets the
// rows again; else 0.
int64_t held_bytes(const Function& function, int axis) {
  const std::vector<int> groups = axis_groups(function);
  const auto is_member = [&](const Dim& dim) {
    return dim.is_axis() && groups[dim.axis] == groups[axis];
  };
  const auto is_row = [&](const Value* value) {
    return std::ranges::any_of(value->type.shape, is_member);
  };
  const auto folds_row = [&](const Value* value) {
    return value->defined_by(OpKind::Reduce) && !is_row(value) && is_row(value->op->operand(0));
  };
  const auto axes_of = [](const Value* value) {
    return std::ranges::count_if(value->type.shape, &Dim::is_axis);
  };
  using Inputs = std::unordered_set<const Value*>;
  const auto add_inputs = [](Inputs& known, const Value* value) {
    if (!known.contains(value)) known.merge(inputs_of(value));
  };
  const Block& program = grid_of(function)->body();
  const Effects effects(program);
  // From the end, so that a long chain is followed once.
  Inputs later;  // Of the rows that are stored, or folded, after the op at hand.
  std::map<int64_t, Inputs> folded;  // By the axes that are left.
  for (const auto& op : program.ops | std::views::reverse) {
    if (is_dot(op.get()) ||
        (!op->blocks.empty() && std::ranges::any_of(all_operands(op.get()), is_row)))
      return 0;
    for (const Value* result : op->result_values()) {
      if (!folds_row(result)) continue;
      if (later.contains(result)) add_inputs(folded[axes_of(result)], result);
      if (!sums_exponentials(result->op)) add_inputs(later, op->operand(0));
    }
    if (!is_access(op.get()) || !has_trait(op->kind, kWrites) || !is_row(op->operand(1))) continue;
    // Blocks share a row only if each writes to places of its own, which none reads.
    if (!op->is(OpKind::Store) || effects.accesses_to(TensorOp(op->operand(0))).size() > 1)
      return 0;
    add_inputs(later, op->operand(1));
  }
  Inputs held;
  int64_t bytes = 0;
  for (const auto& [axes, inputs] : folded) {
    for (const Value* input : inputs) {
      const bool is_loaded = input->op && is_access(input->op) && is_row(input);
      if (is_loaded && axes_of(input) > axes && held.insert(input).second)
        bytes += std::max(bytes_of(input->dtype()), 2);
    }
  }
  return bytes;
}

// The chunk of this `:` axis that each block of a cluster should hold, if a tile has `beside` rows.
// It is 0 if one block holds the rows, if a cluster cannot, or if they are read only once anyway.
int64_t spread_chunk(const Function& function, int axis, int64_t beside, const Target& target) {
  if (target.max_cluster == 1) return 0;
  const int64_t columns = function.axes[axis].attributes.integer("size");
  const int64_t row_bytes = held_bytes(function, axis) * columns;
  const int64_t bytes = row_bytes * beside;
  if (row_bytes <= kUsualChunkBytes || bytes > kMostChunkBytes * target.max_cluster) return 0;
  // Vectors that all rows share, such as a weight and a bias, need as many registers again.
  const auto loads_vector = [&](const Op* op) {
    if (!op->is(OpKind::Load)) return false;
    const Shape shape = filtered(op->result()->type.shape, &Dim::is_axis);
    return shape.size() == 1 &&
           function.axes[shape[0].axis].attributes.integer("size", 0) == columns;
  };
  const int64_t usual =
      kUsualChunkBytes / (find_all(*function.body, loads_vector).size() > 1 ? 2 : 1);
  const int64_t blocks = std::min(next_power_of_two(ceil_div(bytes, usual)), target.max_cluster);
  return gpu_lanes_for({.block_size = ceil_div(columns, blocks)}, target);
}

bool is_selected_from(const Function& function, int axis) {
  const std::vector<int> groups = axis_groups(function);
  return has_op(*function.body, [&](const Op* op) {
    if (!op->is(OpKind::Least)) return false;
    return groups[op->operand(0)->type.shape[op->attributes.integer("dim")].axis] == groups[axis];
  });
}

// A `least` takes two registers for each lane, and its later chunks cost less than its first.
int64_t most_row_elements(const Function& function, int axis) {
  return is_selected_from(function, axis) ? 2 * kTileElements : kRowElements;
}

// The blocks that should share the rolled row of a `least`: two for each SM, of two chunks or more.
int64_t blocks_for_selection(const Function& function, const Config& config, const Target& target) {
  const auto is_open = [&](const Axis& axis) {
    const int64_t slot = axis.attributes.integer("slot", -1);
    return slot >= std::ssize(config.block_sizes) || (slot >= 0 && config.block_sizes[slot] == 0);
  };
  int64_t blocks = 1;
  if (std::ranges::any_of(function.axes, is_open)) return blocks;
  for (int axis = 0; axis < std::ssize(function.axes); ++axis) {
    if (!is_selected_from(function, axis)) continue;
    const int64_t chunks = function.axes[axis].attributes.integer("size", 1) / (2 * kTileElements);
    const int64_t room =
        2 * target.num_sms / likely_programs(function, block_sizes_of(function, config));
    while (2 * blocks <= std::min({chunks / 2, room, target.max_cluster})) blocks *= 2;
  }
  return blocks;
}

}  // namespace

Ints chunk_wide_rows(AxisSurvey& survey, const Target& target) {
  return survey.chunk_rows([&](int axis, const AxisChoice& row, int64_t beside) -> int64_t {
    const bool too_wide = row.in_dot()
                              ? row.size > kDotSide
                              : row.size * beside > most_row_elements(survey.function(), axis);
    const int64_t spread = spread_chunk(survey.function(), axis, beside, target);
    if ((!too_wide && spread == 0) || !can_roll(survey.function(), axis)) return Config::kWhole;
    if (spread > 0) return spread;
    if (row.in_dot()) return row.dot_inner ? 64 : 128;
    return next_power_of_two(ceil_div(2 * kTileElements, beside));
  });
}

void limit_rows(Function& function, Config config, const Target& target) {
  AxisSurvey survey(function, config);
  const Ints chunks = chunk_wide_rows(survey, target);
  for (size_t i = 0; i < chunks.size(); ++i) {
    if (chunks[i] > 0) function.axes[i].attributes.set("chunk", chunks[i]);
  }
  for (Op* dot : find_all(*function.body, OpKind::Dot)) {
    const auto is_whole = [&](const Dim& dim) {
      return dim.is_axis() && function.axes[dim.axis].attributes.has("whole");
    };
    if (is_whole(dot->operand(0)->type.shape.back()) ||
        std::ranges::any_of(dot->result()->type.shape, is_whole)) {
      dot->attributes.set("has_whole_axis", 1);
    }
  }
}

int64_t loop_splits_of(const Function& function, const Config& config, const Target& target) {
  if (config.loop_splits > 0) return std::min(config.loop_splits, target.max_cluster);
  for (int i = 0; i < std::ssize(function.axes); ++i) {
    const Attributes& facts = function.axes[i].attributes;
    const int64_t slot = facts.integer("reduction_slot", -1);
    if (slot < 0 || slot >= std::ssize(config.reduction_loops) || config.reduction_loops[slot] <= 0)
      continue;
    const int64_t chunks = ceil_div(facts.integer("size"), config.reduction_loops[slot]);
    if (chunks <= target.max_cluster && spread_chunk(function, i, 1, target) > 0) return chunks;
  }
  return has_op(*function.body, OpKind::Least) ? blocks_for_selection(function, config, target) : 1;
}

}  // namespace tile
