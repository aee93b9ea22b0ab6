#include <algorithm>

#include "codegen/analysis/axes.h"
#include "codegen/analysis/dependence.h"
#include "codegen/ir/access.h"
#include "codegen/ir/rewrite.h"
#include "codegen/passes/passes.h"

namespace tile {
namespace {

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

// Those along which the boxes with the most axes are contiguous, if there is no dot.
std::vector<int> row_axes(const Function& function) {
  std::vector<int> rows;
  if (has_dots(*function.body)) return rows;
  int64_t most = 2;
  for (Op* op : find_all(*function.body, is_box_access)) {
    const BoxAccess box{op};
    const Shape& shape = box.value()->type.shape;
    const int64_t axes = std::ranges::count_if(shape, &Dim::is_axis);
    if (axes > most) rows.clear();
    most = std::max(most, axes);
    for (int i = 0; i < box.rank() && axes == most; ++i) {
      if (shape[i].is_axis() && box.tensor().is_contiguous(box.dims()[i]))
        rows.push_back(shape[i].axis);
    }
  }
  return rows;
}

Ints choose_lanes(const Function& function, const Ints& sizes, const LaneRule& rule) {
  const std::vector<int> groups = axis_groups(function);
  check_lined_up(function, groups, sizes);
  std::vector<AxisUse> uses(sizes.size());
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    uses[groups[axis]].block_size = std::max(uses[groups[axis]].block_size, sizes[axis]);
  }
  for (const Op* dot : find_all(*function.body, OpKind::Dot)) {
    const auto size_of = [&](const Dim& dim) {
      return dim.is_axis() ? uses[groups[dim.axis]].block_size : dim.size;
    };
    const Shape& a = dot->operand(0)->type.shape;
    int64_t filled = 1;  // Of a cube of 16.
    for (const Dim& side : {a[a.size() - 2], a.back(), dot->result()->type.shape.back()})
      filled *= std::min<int64_t>(size_of(side), 16);
    const bool is_thin = dot->operand(0)->dtype() == DType::F32 && !is_tf32(dot) && filled < 1024;
    const auto note = [&](const Dim& dim, int64_t AxisUse::* role) {
      if (!dim.is_axis()) return;
      AxisUse& use = uses[groups[dim.axis]];
      use.*role = std::max<int64_t>(use.*role, bytes_of(dot->operand(0)->dtype()));
      use.is_worth_padding |= !is_thin;
    };
    note(a[a.size() - 2], &AxisUse::dot_rows_bytes);
    note(a.back(), &AxisUse::dot_inner_bytes);
    note(dot->result()->type.shape.back(), &AxisUse::dot_columns_bytes);
    if (!a[a.size() - 2].is_axis()) continue;
    AxisUse& rows = uses[groups[a[a.size() - 2].axis]];
    rows.dot_breadth = std::max(rows.dot_breadth, size_of(dot->result()->type.shape.back()));
    rows.in_batch |= std::any_of(a.begin(), a.end() - 2, [&](Dim dim) { return size_of(dim) > 1; });
  }
  for (const int axis : row_axes(function)) uses[groups[axis]].is_row = true;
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
  const Type& type = tile->type;
  const Attribute fill = is_float(type.dtype) ? Attribute(-0.0) : Attribute(int64_t{0});
  Value* alone =
      builder.value(OpKind::Mask, {tile, builder.integer(1)}, type, {{"dim", dim}, {"fill", fill}});
  return builder.reduce(alone, dim, type.dtype == DType::Bool ? OpKind::Or : OpKind::Add);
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
    if (source->type.size(dim) == 1 || contains(dims, dim)) continue;
    source = first_lane(builder, source, dim);
    for (int64_t& later : dims) later -= later > dim ? 1 : 0;
  }
  op->attributes.set("dims", dims);
}

}  // namespace

void bind_config(Function& function, const Config& config, const LaneRule& lanes) {
  const Ints sizes = block_sizes_of(function, config);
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
  for (Op* op : find_all(*function.body, OpKind::For)) op->attributes.erase("axis");
  for (Op* op : find_all(*function.body, OpKind::Grid)) op->attributes.erase("axes");
  function.axes.clear();
}

}  // namespace tile
