#include "codegen/tune/axis_survey.h"

#include "codegen/analysis/dependence.h"
#include "codegen/ir/access.h"

namespace tile {
namespace {

// The axes whose block sizes decide the size of this one.
Ints factors_of(const Function& function, const Dim& dim) {
  if (!dim.is_axis()) return {};
  const Attributes& facts = function.axes[dim.axis].attributes;
  return facts.has("of") ? facts.ints("of") : Ints{dim.axis};
}

}  // namespace

AxisSurvey::AxisSurvey(const Function& function, Config& config)
    : function_(function), config_(config) {
  for (const Axis& axis : function.axes) axes_.push_back(read_axis(axis.attributes));
  walk(*function.body, [&](Op* op) { survey(op); });
}

AxisChoice AxisSurvey::read_axis(const Attributes& facts) {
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

void AxisSurvey::mark(const Dim& dim, bool AxisChoice::* role) {
  if (!dim.is_axis()) return;
  for (const int64_t factor : factors_of(function_, dim)) axes_[factor].*role = true;
}

void AxisSurvey::survey(Op* op) {
  for (const auto& result : op->results) note_shape(result->type.shape);
  if (op->is(OpKind::For)) {
    if (const Op* step = ForOp{op}.step()->defined_by(OpKind::BlockSize)) {
      AxisChoice& axis = axes_[step->attributes.integer("axis")];
      axis.in_loop = true;
      axis.in_grid = false;
    }
  } else if (op->is(OpKind::Grid)) {
    // A guess at a batch size or a number of heads that is known only at run time.
    constexpr int64_t kUnknownCount = 8;
    const auto is_tuned = [](const Value* input) { return input->defined_by(OpKind::BlockSize); };
    for (const Value* count : op->operands) {
      if (std::ranges::any_of(inputs_of(count), is_tuned)) continue;
      untuned_programs_ *= std::max<int64_t>(constant_int(count).value_or(kUnknownCount), 1);
    }
  } else if (is_box_access(op)) {
    note_access({op});
  } else if (op->is(OpKind::Dot)) {
    dots_.push_back(op);
    const Shape& result = op->result()->type.shape;
    mark(result[result.size() - 2], &AxisChoice::dot_rows);
    mark(result.back(), &AxisChoice::dot_columns);
    mark(op->operand(0)->type.shape.back(), &AxisChoice::dot_inner);
  }
}

// The accesses with the most dimensions move the most bytes, so they say what is contiguous.
void AxisSurvey::note_access(BoxAccess box) {
  const Shape& shape = box.value()->type.shape;
  const int64_t rank = std::ranges::count_if(shape, &Dim::is_axis);
  for (int i = 0; i < box.rank(); ++i) {
    if (!shape[i].is_axis()) continue;
    AxisChoice& axis = axes_[shape[i].axis];
    if (rank < axis.access_rank) continue;
    if (rank > axis.access_rank) {
      axis.access_rank = rank;
      axis.contiguous = false;
      axis.loads = 0;
    }
    axis.contiguous |= box.tensor().is_contiguous(box.dims()[i]);
    axis.loads += box.op->is(OpKind::Load) ? 1 : 0;
  }
}

void AxisSurvey::note_shape(const Shape& shape) {
  if (std::ranges::find(shapes_, shape) == shapes_.end()) shapes_.push_back(shape);
}

int64_t AxisSurvey::size_of(const Dim& dim) const {
  if (!dim.is_axis()) return dim.size;
  const Attributes& facts = function_.axes[dim.axis].attributes;
  int64_t product = facts.integer("times", 1);
  for (const int64_t factor : factors_of(function_, dim)) product *= axes_[factor].size;
  return ceil_div(product, facts.integer("over", 1));
}

int64_t AxisSurvey::elements(const Shape& shape) const {
  int64_t product = 1;
  for (const Dim& dim : shape) product *= size_of(dim);
  return product;
}

int64_t AxisSurvey::largest_tile_with(int axis) const {
  int64_t largest = axes_[axis].size;
  for (const Shape& shape : shapes_) {
    const auto follows = [&](const Dim& dim) {
      return std::ranges::count(factors_of(function_, dim), axis) > 0;
    };
    if (std::ranges::any_of(shape, follows)) {
      largest = std::max(largest, elements(shape));
    }
  }
  return largest;
}

void AxisSurvey::grow_tiles(const std::function<bool(int axis)>& may_double) {
  for (const bool contiguous : {true, false}) {
    for (bool grew = true; grew;) {
      grew = false;
      for (int i = static_cast<int>(axes_.size()) - 1; i >= 0; --i) {
        AxisChoice& axis = axes_[i];
        const bool has_room = axis.entry && axis.size < axis.extent && 2 * axis.size <= axis.most;
        if (axis.contiguous != contiguous || !has_room || !may_double(i)) continue;
        axis.set(2 * axis.size);
        grew = true;
      }
    }
  }
}

int64_t AxisSurvey::programs() const {
  int64_t product = untuned_programs_;
  for (const AxisChoice& axis : axes_) {
    if (axis.in_grid) product = std::min<int64_t>(product, INT32_MAX) * axis.pieces();
  }
  return product;
}

}  // namespace tile
