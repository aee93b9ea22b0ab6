#include <algorithm>
#include <bit>

#include "codegen/analysis/axes.h"
#include "codegen/analysis/dependence.h"
#include "codegen/ir/rewrite.h"
#include "codegen/passes/passes.h"

namespace tile {
namespace {

// An axis {of, times, over} is `times / over` of the product of some earlier ones.
int64_t derived_size(const Axis& axis, const Ints& earlier) {
  const Attributes& rules = axis.attributes;
  int64_t product = rules.integer("times");
  for (const int64_t factor : rules.ints("of")) {
    product = std::min(product, int64_t{1} << 31) * earlier.at(factor);
  }
  const int64_t over = rules.integer("over");
  if (product % over != 0 || product / over > int64_t{1} << 30) {
    throw UserError("InvalidConfig", cat("these block sizes make the size of '", axis.name, "' ",
                                         product, "/", over, ", which no axis can have"));
  }
  return product / over;
}

int64_t block_size_of(const Axis& axis, const Config& config, const Ints& earlier) {
  const Attributes& rules = axis.attributes;
  if (rules.has("of")) return derived_size(axis, earlier);
  if (!rules.has("slot")) return rules.integer("size");
  const int64_t slot = rules.integer("slot");
  if (slot >= std::ssize(config.block_sizes)) {
    throw UserError("InvalidConfig", cat("block_sizes has ", config.block_sizes.size(),
                                         " entries, but '", axis.name, "' needs entry ", slot));
  }
  const int64_t size = config.block_sizes[slot];
  const auto require = [&](bool condition, const std::string& rule) {
    if (condition) return;
    throw UserError("InvalidConfig",
                    cat("block_sizes[", slot, "] is ", size, ", but the block size of '", axis.name,
                        "' must be ", rule));
  };
  const int64_t least = std::max<int64_t>(rules.integer("min", 1), 1);
  // {max} bounds only the search: a given config must also serve an input that is smaller.
  const int64_t most = int64_t{1} << 30;
  require(size >= least, cat("at least ", least));
  require(size <= most, cat("at most ", most));
  require(!rules.flag("power_of_two") || std::has_single_bit(static_cast<uint64_t>(size)),
          "a power of two");
  return size;
}

// The size of a `:` axis is only an upper bound, so it may line up with any other.
void check_lined_up(const Function& function, const std::vector<int>& groups, const Ints& sizes) {
  const auto is_exact = [&](size_t i) { return !function.axes[i].attributes.flag("whole"); };
  for (size_t i = 0; i < sizes.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      if (groups[i] != groups[j] || sizes[i] == sizes[j] || !is_exact(i) || !is_exact(j)) continue;
      throw UserError(
          "InvalidConfig",
          cat("tiles of '", function.axes[j].name, "' and '", function.axes[i].name,
              "' are combined, but their block sizes are ", sizes[j], " and ", sizes[i]));
    }
  }
}

Ints choose_lanes(const Function& function, const Ints& sizes, const LaneRule& rule) {
  const std::vector<int> groups = axis_groups(function);
  check_lined_up(function, groups, sizes);
  std::vector<AxisUse> uses(sizes.size());
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    uses[groups[axis]].block_size = std::max(uses[groups[axis]].block_size, sizes[axis]);
  }
  for (const Op* dot : find_all(*function.body, OpKind::Dot)) {
    const auto note = [&](const Dim& dim, int64_t AxisUse::* role) {
      if (!dim.is_axis()) return;
      AxisUse& use = uses[groups[dim.axis]];
      use.*role = std::max<int64_t>(use.*role, bytes_of(dot->operand(0)->dtype()));
      use.in_tf32_dot |= is_tf32(dot);
    };
    const Shape& a = dot->operand(0)->type.shape;
    note(a[a.size() - 2], &AxisUse::dot_rows_bytes);
    note(a.back(), &AxisUse::dot_inner_bytes);
    note(dot->result()->type.shape.back(), &AxisUse::dot_columns_bytes);
  }
  // Lanes added to a batch axis would multiply the whole of that dot.
  for (const Op* dot : find_all(*function.body, OpKind::Dot)) {
    const Type& type = dot->result()->type;
    for (int dim = 0; dim < type.rank() - 2; ++dim) {
      if (!type.shape[dim].is_axis()) continue;
      AxisUse& use = uses[groups[type.shape[dim].axis]];
      use = {.block_size = use.block_size};
    }
  }
  Ints lanes;
  for (const int group : groups) {
    lanes.push_back(rule(uses[group]));
    TILE_CHECK(lanes.back() >= uses[group].block_size, "fewer lanes than the block size");
  }
  return lanes;
}

// The first lane along `dim`. Adding -0 changes no float.
Value* first_lane(Builder& builder, Value* tile, int64_t dim) {
  Type type = tile->type;
  const Attribute fill = is_float(type.dtype) ? Attribute(-0.0) : Attribute(int64_t{0});
  Value* alone =
      builder.value(OpKind::Mask, {tile, builder.integer(1)}, type, {{"dim", dim}, {"fill", fill}});
  type.shape.erase(type.shape.begin() + dim);
  const std::string combine = type.dtype == DType::Bool ? "or" : "add";
  return builder.value(OpKind::Reduce, {alone}, type, {{"dim", dim}, {"combine", combine}});
}

// An arrange may drop an axis of block size 1, or trade it for a plain 1, and the axis may since
// have gained lanes.
void mend_arrange(Op* op) {
  Ints dims = op->attributes.ints("dims");
  Value*& source = op->operands[0];
  for (size_t i = 0; i < dims.size(); ++i) {
    if (dims[i] >= 0 && source->type.shape[dims[i]] != op->result()->type.shape[i]) dims[i] = -1;
  }
  Builder builder = Builder::before(op);
  for (int64_t dim = source->type.rank() - 1; dim >= 0; --dim) {
    if (source->type.size(dim) == 1 || std::ranges::count(dims, dim) != 0) continue;
    source = first_lane(builder, source, dim);
    for (int64_t& later : dims) later -= later > dim ? 1 : 0;
  }
  op->attributes.set("dims", dims);
}

}  // namespace

void bind_config(Function& function, const Config& config, const LaneRule& lanes) {
  Ints sizes;
  for (const Axis& axis : function.axes) sizes.push_back(block_size_of(axis, config, sizes));
  const Ints lane_counts = choose_lanes(function, sizes, lanes);
  for_each_value(*function.body, [&](Value* value) {
    for (Dim& dim : value->type.shape) {
      if (dim.is_axis()) dim = lane_counts[dim.axis];
    }
  });
  for (Op* op : find_all(*function.body, OpKind::BlockSize)) {
    op->kind = OpKind::Constant;
    op->attributes = {{"value", sizes.at(op->attributes.integer("axis"))}};
  }
  for (Op* op : find_all(*function.body, OpKind::Arrange)) mend_arrange(op);
  function.axes.clear();
}

}  // namespace tile
