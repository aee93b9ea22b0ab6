#include "codegen/gpu/launches/workspace.h"

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/trip_counts.h"
#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/schedule/dots/float_parts.h"
#include "codegen/gpu/schedule/rows/wide_rows.h"
#include "codegen/ir/formula.h"
#include "codegen/ir/rewrite.h"
#include "codegen/passes/recompute.h"
#include "codegen/program/new_buffers.h"

namespace tile {
namespace {

// Rows of a workspace begin a line of the cache, or a sector of one if they are short.
constexpr int64_t kLineBytes = 128;
constexpr int64_t kSectorBytes = 32;
// What a warp shifts at once of a misaligned row.
constexpr int64_t kSpanBytes = 1024;

// Of the grid's dimension, or of the loop. The builder stands before the grid.
Value* count_trips(Builder& top, const Value* index, ValueMap& map) {
  Op* owner = definer_of(index);
  const auto bound = [&](size_t i) { return recompute(top, owner->operand(i), map); };
  if (owner->is(OpKind::Grid)) return bound(index->index());
  const Values bounds{bound(0), bound(1), bound(2)};
  return trip_count(top, bounds[0], bounds[1], bounds[2]);
}

Value* block_size_of(Builder& builder, const Function& function, Dim dim) {
  if (!dim.is_axis()) return builder.integer(dim.size);
  const Attributes& facts = function.axes[dim.axis].attributes;
  if (facts.has("size")) return builder.integer(facts.integer("size"));
  return builder.value(OpKind::BlockSize, {}, Type::scalar(DType::I32),
                       {{"axis", int64_t{dim.axis}}});
}

}  // namespace

Workspace::Workspace(Function& reader, Packable operand)
    : reader_(reader), operand_(std::move(operand)) {
  Builder top = Builder::before(grid_of(reader));
  top.location = operand_.tile->op->location;
  const TensorOp source(operand_.reads[0]->operand(0));
  Ints dims;
  if (operand_.is_copied) {
    for (int dim = 0; dim < source.rank(); ++dim) sizes_.push_back(source.size(dim));
    dims = operand_.box().dims();
  } else {
    ValueMap known;
    for (Op* param : reader.params()) known.set(param->result(), param->result());
    for (const Value* index : operand_.indices) sizes_.push_back(count_trips(top, index, known));
    for (const Dim& dim : operand_.tile->type.shape) {
      dims.push_back(std::ssize(sizes_));
      sizes_.push_back(block_size_of(top, reader, dim));
    }
  }

  const int64_t inner = dims[operand_.inner];
  const int64_t unit =
      (row_length() <= kLineBytes ? kSectorBytes : kLineBytes) / bytes_of(operand_.dtype);
  const auto size = [&](int64_t dim) { return Expr(&top, sizes_[dim]).to(DType::I64); };
  Values strides(sizes_.size(), top.integer(0, DType::I64));
  strides[inner] = top.integer(1, DType::I64);
  Expr stride = (size(inner) + (unit - 1)) / unit * unit;
  // The tile's own dimensions come next, so that its rows lie close together.
  Ints outer = descending(std::ssize(sizes_));
  std::ranges::stable_partition(outer, [&](int64_t dim) { return contains(dims, dim); });
  for (const int64_t dim : outer) {
    if (dim == inner || (operand_.is_copied && operand_.repeats_along(dim))) continue;
    strides[dim] = stride.value;
    stride = stride * size(dim);
  }

  elements_ = (operand_.in_parts ? stride * std::tuple_size_v<FloatParts> : stride).value;

  Values sizes = sizes_;
  if (operand_.in_parts) {
    sizes.insert(sizes.begin(), top.integer(std::tuple_size_v<FloatParts>));
    strides.insert(strides.begin(), stride.value);
  }
  tensor_ = add_workspace_tensor(top, operand_.dtype, sizes, strides,
                                 source.op->result()->name + "_packed");
}

bool Workspace::holds(const Packable& other) const {
  const auto key = [](const Packable& x) {
    return std::tuple(x.is_copied ? x.tile->op->operand(0) : x.tile,
                      x.is_copied ? x.box().dims() : Ints(), x.ignored, x.inner, x.dtype,
                      x.in_parts);
  };
  return key(operand_) == key(other);
}

// Roughly, in elements.
int64_t Workspace::row_length() const {
  if (!operand_.is_copied) return 1;
  const BoxAccess box = operand_.box();
  if (const auto size = constant_int(box.tensor().size(box.dims()[operand_.inner]))) return *size;
  const Dim dim = operand_.tile->type.shape[operand_.inner];
  return dim.is_axis() ? reader_.axes[dim.axis].attributes.integer("hint", kDotSide) : dim.size;
}

Workspace::Box Workspace::box_of(const Packable& operand) const {
  const Op* op = operand.tile->op;
  if (operand.is_copied)
    return {{op->operands.begin() + 1, op->operands.end()}, operand.box().dims()};
  Builder builder = Builder::before(operand.tile->op);
  Box box;
  for (Value* index : operand.indices) {
    const ForOp loop{definer_of(index)};
    box.operands.push_back(
        loop.op->is(OpKind::Grid)
            ? index
            : builder.natural(OpKind::Div, builder.sub(index, loop.begin()), loop.step()));
  }
  box.operands.resize(sizes_.size(), builder.integer(0));
  for (int64_t dim = std::ssize(operand.indices); dim < std::ssize(sizes_); ++dim) {
    box.operands.push_back(sizes_[dim]);
    box.dims.push_back(dim);
  }
  return box;
}

Op* Workspace::access(Builder& builder, Value* tensor, const Box& box, int64_t part, Value* value,
                      const std::vector<Type>& results) const {
  Values operands{tensor};
  if (value) operands.push_back(value);
  if (operand_.in_parts) operands.push_back(builder.integer(part));
  std::ranges::copy(box.operands, std::back_inserter(operands));
  const Ints dims =
      mapped(box.dims, [&](int64_t dim) { return dim + (operand_.in_parts ? 1 : 0); });
  return builder.create(value ? OpKind::Store : OpKind::Load, operands, results, {{"dims", dims}});
}

Value* Workspace::load(const Packable& operand) const {
  const Box box = box_of(operand);
  Builder builder = Builder::after(operand.tile);
  const auto part = [&](int64_t i) {
    return access(builder, tensor_, box, i, nullptr, {operand.tile->type.with(operand.dtype)})
        ->result();
  };
  if (!operand.in_parts) return part(0);
  return join_parts(builder, {part(0), part(1), part(2)}, scale_of_parts(reader_));
}

class Workspace::Filler {
 public:
  explicit Filler(const Workspace& workspace)
      : workspace_(workspace), operand_(workspace.operand_), top_(*kernel_.body) {
    const Function& reader = workspace.reader_;
    kernel_.name = cat(reader.name, "_pack");
    kernel_.files = reader.files;
    if (reader.attributes.flag("fast_math")) kernel_.attributes.set("fast_math", 1);
    top_.location = operand_.tile->op->location;
    for (const Op* param : reader.params()) clone(top_, param, map_);
    recompute(top_, workspace.tensor_, map_);
    for (const Op* read : operand_.reads) recompute(top_, read->operand(0), map_);
  }

  Function build() && {
    operand_.is_copied ? copy() : compute();
    remove_dead_code(*kernel_.body);
    return std::move(kernel_);
  }

 private:
  // In long rows if they stay as they lie, and else in squares.
  void copy() {
    const BoxAccess old = operand_.box();
    const int64_t inner = old.dims()[operand_.inner];
    const auto along = contiguous_dim(old);
    const bool transposes = along && old.dims()[*along] != inner;
    const auto is_outer = [&](int64_t dim) { return dim != inner; };
    const int64_t outer = transposes ? old.dims()[*along] : filtered(old.dims(), is_outer).back();
    const int64_t columns = transposes ? 64
                                       : std::min(next_power_of_two(workspace_.row_length()),
                                                  kSpanBytes / bytes_of(old.tensor().dtype()));
    const Values sizes = map_(workspace_.sizes_);
    Ints steps(sizes.size(), 1);
    steps[outer] = kTileElements / columns;
    steps[inner] = columns;

    Values counts;
    for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
      const Expr size{&top_, sizes[dim]};
      counts.push_back(
          (operand_.repeats_along(dim) ? min(size, 1) : (size + (steps[dim] - 1)) / steps[dim])
              .value);
    }
    Builder builder = open_grid(counts);
    Box box{{}, {outer, inner}};
    for (size_t dim = 0; dim < sizes.size(); ++dim)
      box.operands.push_back(builder.mul(builder.block().argument(dim), steps[dim]));
    for (const int64_t dim : box.dims) {
      const Expr left = Expr(&builder, sizes[dim]) - Expr(&builder, box.operands[dim]);
      box.operands.push_back(min(left, steps[dim]).value);
    }
    Values operands = box.operands;
    operands.insert(operands.begin(), map_(old.op->operand(0)));
    const Type type = Type::tile(old.tensor().dtype(), {steps[outer], columns});
    Value* tile = builder.value(OpKind::Load, operands, type, {{"dims", box.dims}});
    // Into the padding, since the cache would fetch the rest of a sector that is written in part.
    const int64_t sector = std::min(kSectorBytes / bytes_of(operand_.dtype), columns);
    box.operands.back() =
        ((Expr(&builder, box.operands.back()) + (sector - 1)) / sector * sector).value;
    store(builder, box, tile);
  }

  // A program for each tile, in the reader's own block sizes.
  void compute() {
    kernel_.axes = workspace_.reader_.axes;
    Values counts = mapped(operand_.indices, [&](Value* x) { return count_trips(top_, x, map_); });
    // What the reader would never have read may lie outside its tensors.
    Expr runs{&top_, top_.integer(1)};
    for (const Value* index : operand_.ignored)
      runs = min(runs, Expr(&top_, count_trips(top_, index, map_)));
    counts.push_back(runs.value);
    Builder builder = open_grid(counts);
    for (size_t i = 0; i < operand_.indices.size(); ++i) {
      Value* trip = builder.block().argument(i);
      if (const ForOp loop{definer_of(operand_.indices[i])}; loop.op->is(OpKind::For))
        trip = builder.add(map_(loop.begin()), builder.mul(trip, map_(loop.step())));
      map_.set(operand_.indices[i], trip);
    }
    Box box = workspace_.box_of(operand_);
    for (Value*& operand : box.operands) operand = recompute(builder, operand, map_);
    store(builder, box, recompute(builder, operand_.tile, map_));
  }

  Builder open_grid(const Values& counts) {
    Block& body = top_.create(OpKind::Grid, counts)->add_block();
    for (const Value* count : counts) body.add_argument(count->type);
    return Builder(body, top_.location);
  }

  void store(Builder& builder, const Box& box, Value* tile) {
    Values parts;
    if (operand_.in_parts) {
      const FloatParts three = split_into_parts(builder, tile, scale_of_parts(kernel_));
      parts.assign(three.begin(), three.end());
    } else {
      parts = {builder.cast(tile, operand_.dtype)};
    }
    for (int64_t i = 0; i < std::ssize(parts); ++i)
      workspace_.access(builder, map_(workspace_.tensor_), box, i, parts[i], {});
  }

  const Workspace& workspace_;
  const Packable& operand_;
  Function kernel_;
  Builder top_;
  ValueMap map_;
};

Function Workspace::filling_kernel() const { return Filler(*this).build(); }

}  // namespace tile
