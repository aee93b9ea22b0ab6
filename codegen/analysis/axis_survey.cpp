#include "codegen/analysis/axis_survey.h"

#include "codegen/analysis/axes.h"
#include "codegen/analysis/guesses.h"
#include "codegen/analysis/lane_runs.h"

namespace tile {
namespace {

// The axes whose block sizes decide the size of this one.
Ints factors_of(const Function& function, const Dim& dim) {
  if (!dim.is_axis()) return {};
  const Attributes& facts = function.axes[dim.axis].attributes;
  return facts.has("of") ? facts.ints("of") : Ints{dim.axis};
}

// Whether the config decides the block size of what a loop names as its axis.
bool is_tuned(const Function& function, int64_t axis) {
  return axis >= 0 && !function.axes[axis].attributes.has("size");
}

std::optional<int64_t> axis_of_loop(const Function& function, Op* op) {
  if (!op->is(OpKind::For)) return std::nullopt;
  const int64_t axis = op->attributes.integer("axis", -1);
  return is_tuned(function, axis) ? std::optional(axis) : std::nullopt;
}

}  // namespace

AxisSurvey::AxisSurvey(const Function& function, Config& config)
    : function_(function), config_(config), groups_(axis_groups(function)) {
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
  note_site(op);
  if (const std::optional<int64_t> walked = axis_of_loop(function_, op)) {
    axes_[*walked].in_loop = true;
    axes_[*walked].in_grid = false;
  } else if (op->is(OpKind::Reduce)) {
    // What follows a reduction reads the row again. Reductions often share a loop.
    const Dim& dim = op->operand(0)->type.shape[op->attributes.integer("dim")];
    for (int i = 0; dim.is_axis() && i < std::ssize(axes_); ++i) {
      if (groups_[i] == groups_[dim.axis])
        axes_[i].sweeps = std::min<int64_t>(axes_[i].sweeps + 1, 3);
    }
  } else if (op->is(OpKind::Grid)) {
    Guesses guesses = guesses_for_first_program(function_);
    for (size_t i = 0; i < op->operands.size(); ++i) {
      if (op->attributes.has("axes") && is_tuned(function_, op->attributes.ints("axes")[i]))
        continue;
      const Value* count = op->operand(i);
      untuned_programs_ *= std::max<int64_t>(guesses.of(count).value_or(kUnknownCount), 1);
    }
  } else if (op->is(OpKind::Dot)) {
    dots_.push_back(op);
    const Shape& result = op->result()->type.shape;
    mark(result[result.size() - 2], &AxisChoice::dot_rows);
    mark(result.back(), &AxisChoice::dot_columns);
    mark(op->operand(0)->type.shape.back(), &AxisChoice::dot_inner);
  }
}

// The accesses with the most dimensions move the most bytes, so they say what is contiguous.
void AxisSurvey::note_access(const Site& site) {
  const Shape& shape = site.shape;
  const int64_t rank = std::ranges::count_if(shape, &Dim::is_axis);
  for (const Dim& dim : shape) {
    if (!dim.is_axis()) continue;
    AxisChoice& axis = axes_[dim.axis];
    if (rank < axis.access_rank) continue;
    if (rank > axis.access_rank) {
      axis.access_rank = rank;
      axis.contiguous = false;
      axis.loads = 0;
    }
    axis.contiguous |= site.run == dim;
    axis.loads += site.op->is(OpKind::Load) ? 1 : 0;
  }
}

void AxisSurvey::note_shape(const Shape& shape) {
  if (!contains(shapes_, shape)) shapes_.push_back(shape);
}

void AxisSurvey::note_site(Op* op) {
  Site site{.op = op};
  if (is_box_access(op)) {
    const BoxAccess box{op};
    site.shape = box.value()->type.shape;
    site.bytes = bytes_of(box.tensor().dtype());
    for (int i = 0; i < box.rank(); ++i) {
      if (box.tensor().is_contiguous(box.dims()[i])) site.run = site.shape[i];
    }
  } else if (is_indexed_access(op)) {
    const IndexedAccess access{op};
    site.shape = access.value()->type.shape;
    site.bytes = bytes_of(access.tensor().dtype());
    const std::optional<IndexedRun> run = indexed_run(access, site.bytes);
    if (!site.shape.empty()) site.run = run ? site.shape[run->dim] : site.shape.back();
  } else if (op->is(OpKind::Reduce)) {
    site.shape = op->operand(0)->type.shape;
  } else if (is_elementwise(op->kind) || op->is(OpKind::Dot, OpKind::Pick)) {
    site.shape = op->result()->type.shape;
  }
  if (site.shape.empty()) return;
  if (site.bytes > 0) note_access(site);
  for (Op* outer = op->parent->parent; outer; outer = outer->parent->parent) {
    if (const std::optional<int64_t> walked = axis_of_loop(function_, outer))
      site.loops.push_back(*walked);
  }
  sites_.push_back(std::move(site));
}

Ints AxisSurvey::chunk_rows(const ChunkRule& usual) {
  Ints chunks(axes_.size());
  for (int i = 0; i < std::ssize(axes_); ++i) {
    const Attributes& facts = function_.axes[i].attributes;
    if (!facts.has("whole")) continue;
    // Axes that line up are rolled together, so an entry for one is for all.
    int64_t slot = facts.integer("reduction_slot", -1);
    for (size_t other = 0; slot < 0 && other < groups_.size(); ++other) {
      if (groups_[other] == groups_[i])
        slot = function_.axes[other].attributes.integer("reduction_slot", -1);
    }
    AxisChoice& row = axes_[i];
    int64_t& chunk = slot < 0 ? chunks[i] : config_.reduction_loops[slot];
    if (chunk == 0) chunk = usual(i, row, largest_tile_with(i) / std::max<int64_t>(row.size, 1));
    if (chunk > 0) {
      row.size = std::min(row.size, chunk);
      row.in_loop = true;
    }
    chunks[i] = chunk;
  }
  return chunks;
}

void AxisSurvey::resize(const Config& config) {
  for (size_t i = 0; i < axes_.size(); ++i) {
    const Attributes& facts = function_.axes[i].attributes;
    if (facts.has("slot")) axes_[i].size = config.block_sizes.at(facts.integer("slot"));
    if (!facts.has("reduction_slot")) continue;
    const int64_t chunk = config.reduction_loops.at(facts.integer("reduction_slot"));
    for (size_t j = 0; j < axes_.size(); ++j) {
      const Attributes& row = function_.axes[j].attributes;
      if (groups_[j] != groups_[i] || !row.has("whole")) continue;
      axes_[j].in_loop = chunk > 0 && chunk < row.integer("size");
      axes_[j].size = axes_[j].in_loop ? chunk : row.integer("size");
    }
  }
}

bool AxisSurvey::follows(const Shape& shape, int64_t axis) const {
  return std::ranges::any_of(
      shape, [&](const Dim& dim) { return contains(factors_of(function_, dim), axis); });
}

double AxisSurvey::extent_of(const Shape& shape) const {
  double product = 1;
  for (const Dim& dim : shape) {
    product *= static_cast<double>(size_of(dim));
    for (const int64_t factor : factors_of(function_, dim))
      product *=
          static_cast<double>(axes_[factor].extent) / static_cast<double>(axes_[factor].size);
  }
  return product;
}

double AxisSurvey::steps_of(const Site& site, int64_t blocks) const {
  double steps = 1;
  for (const int64_t axis : site.loops) steps *= static_cast<double>(axes_[axis].pieces());
  for (const Dim& dim : site.shape) {
    if (!dim.is_axis() || !function_.axes[dim.axis].attributes.has("whole")) continue;
    const AxisChoice& row = axes_[dim.axis];
    const bool is_repeated = site.op->is(OpKind::Load) && row.pieces() > blocks;
    if (row.in_loop) steps *= static_cast<double>(row.pieces() * (is_repeated ? row.sweeps : 1));
  }
  return steps;
}

double AxisSurvey::distinct_bytes(const Site& site) const {
  return extent_of(site.shape) * static_cast<double>(site.bytes * untuned_programs_);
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
  for (const Dim& dim : shape) product = std::min<int64_t>(product, INT32_MAX) * size_of(dim);
  return product;
}

int64_t AxisSurvey::largest_tile_with(int axis) const {
  int64_t largest = axes_[axis].size;
  for (const Shape& shape : shapes_) {
    if (follows(shape, axis)) largest = std::max(largest, elements(shape));
  }
  return largest;
}

int64_t AxisSurvey::largest_tile() const {
  int64_t largest = 1;
  for (const Shape& shape : shapes_) largest = std::max(largest, elements(shape));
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
