#include "codegen/analysis/trip_counts.h"

#include <algorithm>

#include "codegen/analysis/axes.h"
#include "codegen/analysis/dependence.h"
#include "codegen/ir/formula.h"

namespace tile {

Value* trip_count(Builder& builder, Value* begin, Value* end, Value* step) {
  const Expr length = Expr(&builder, builder.max(end, begin)) - Expr(&builder, begin);
  return builder.apply(OpKind::FloorDiv, {(length + (Expr(&builder, step) - 1)).value, step});
}

int64_t likely_programs(const Function& function, const Ints& block_sizes) {
  const Op* grid = grid_of(function);
  int64_t product = 1;
  for (size_t dim = 0; dim < grid->operands.size(); ++dim) {
    const int64_t axis = grid->attributes.has("axes") ? grid->attributes.ints("axes")[dim] : -1;
    const int64_t count = known_integer(grid->operand(dim), block_sizes)
                              .value_or(tiles_along(function, axis, block_sizes).value_or(1));
    product = std::min<int64_t>(product * std::clamp<int64_t>(count, 1, INT32_MAX), INT32_MAX);
  }
  return product;
}

// An SM holds many blocks that only move memory, but few that multiply. A CPU's code serves any
// number of threads.
int64_t programs_to_fill(const Function& function, const Target& target) {
  constexpr int64_t kManyCores = 32;
  return (has_dots(*function.body) ? 2 : 16) * (target.is_gpu ? target.num_sms : kManyCores);
}

std::optional<int64_t> known_trips(ForOp loop, const Ints& block_sizes) {
  const auto begin = known_integer(loop.begin(), block_sizes);
  const auto end = known_integer(loop.end(), block_sizes);
  const auto step = known_integer(loop.step(), block_sizes);
  if (!begin || !end || !step) return std::nullopt;
  return ceil_div(*end - *begin, *step);
}

std::optional<int64_t> tiles_along(const Function& function, int64_t axis,
                                   const Ints& block_sizes) {
  if (axis < 0 || !function.axes[axis].attributes.has("hint")) return std::nullopt;
  return ceil_div(function.axes[axis].attributes.integer("hint"), block_sizes[axis]);
}

int64_t likely_trips(const Function& function, ForOp loop, const Ints& block_sizes) {
  constexpr int64_t kUnknownTrips = 16;
  const Attributes& facts = loop.op->attributes;
  const auto tiles = tiles_along(function, facts.integer("axis", -1), block_sizes);
  return known_trips(loop, block_sizes)
      .value_or(tiles.value_or(facts.integer("chunks", kUnknownTrips)));
}

}  // namespace tile
