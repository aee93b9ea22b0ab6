#include <map>
#include <tuple>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/launches/packing.h"
#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/schedule/dots/float_parts.h"
#include "codegen/gpu/schedule/dots/operand_views.h"
#include "codegen/gpu/schedule/rows/wide_rows.h"
#include "codegen/ir/formula.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// Rows of a workspace begin a line of the cache, or a sector of one if they are short.
constexpr int64_t kLineBytes = 128;
constexpr int64_t kSectorBytes = 32;
// What a warp shifts at once of a misaligned row.
constexpr int64_t kSpanBytes = 1024;

// A tensor of the kernel. It has the sizes of the operand's, after a dimension for any parts.
struct Workspace {
  PackableOperand operand;
  Value* tensor;

  // For a load or a store of one part, from the box of the operand's own tensors.
  Values origins(Builder& builder, int64_t part, Values own) const {
    if (operand.in_parts) own.insert(own.begin(), builder.integer(part));
    return own;
  }
  Attributes box_attributes(const Ints& dims) const {
    return {{"dims", mapped(dims, [&](int64_t dim) { return dim + (operand.in_parts ? 1 : 0); })}};
  }
};

// About how long the tensors are along a dimension of the box.
int64_t length_along(const Function& function, BoxAccess box, int64_t tensor_dim) {
  if (const auto size = constant_int(box.tensor().size(tensor_dim))) return *size;
  const Dim dim = box.value()->type.shape.at(box.dim_along(tensor_dim));
  return dim.is_axis() ? function.axes[dim.axis].attributes.integer("hint", kDotSide) : dim.size;
}

Value* add_workspace(Function& function, const PackableOperand& operand) {
  const TensorOp like = operand.box().tensor();
  const DType dtype = operand.in_parts ? DType::BF16 : operand.tile->dtype();
  int64_t alias = 0;
  for (const Op* param : function.params())
    alias = std::max(alias, param->attributes.integer("alias", 0) + 1);
  Builder builder = Builder::before(grid_of(function));
  builder.location = operand.box().op->location;
  Value* pointer =
      builder.value(OpKind::Param, {}, Type::pointer(dtype), {{"align", 16}, {"alias", alias}});

  const bool is_short = length_along(function, operand.box(), operand.inner) <= kLineBytes;
  const int64_t unit = (is_short ? kSectorBytes : kLineBytes) / bytes_of(dtype);
  const auto size = [&](int64_t dim) { return Expr(&builder, like.size(dim)).to(DType::I64); };
  Values sizes(like.op->operands.begin() + 1, like.op->operands.begin() + 1 + like.rank());
  Values strides(sizes.size(), builder.integer(0, DType::I64));
  strides[operand.inner] = builder.integer(1, DType::I64);
  Expr stride = (size(operand.inner) + (unit - 1)) / unit * unit;
  // The box's own dimensions come next, so that its rows lie close together.
  Ints outer = descending(like.rank());
  std::ranges::stable_partition(outer,
                                [&](int64_t d) { return contains(operand.box().dims(), d); });
  for (const int64_t dim : outer) {
    if (dim == operand.inner || operand.repeats_along(dim)) continue;
    strides[dim] = stride.value;
    stride = stride * size(dim);
  }
  if (operand.in_parts) {
    sizes.insert(sizes.begin(), builder.integer(std::tuple_size_v<FloatParts>));
    strides.insert(strides.begin(), stride.value);
  }
  Values operands{pointer};
  for (const Values& list : {sizes, strides}) std::ranges::copy(list, std::back_inserter(operands));
  Value* tensor = builder.value(OpKind::Tensor, operands, Type::tensor(dtype), {{"wide", 1}});
  tensor->name = pointer->name = like.op->result()->name + "_packed";
  return tensor;
}

Value* load_from(const Workspace& workspace, const PackableOperand& operand, double scale) {
  const BoxAccess box = operand.box();
  Builder builder = Builder::after(operand.tile);
  builder.location = box.op->location;
  const auto load = [&](int64_t part) {
    Values operands =
        workspace.origins(builder, part, {box.op->operands.begin() + 1, box.op->operands.end()});
    operands.insert(operands.begin(), workspace.tensor);
    return builder.value(OpKind::Load, operands, operand.tile->type.with(workspace.tensor->dtype()),
                         workspace.box_attributes(box.dims()));
  };
  return operand.in_parts ? join_parts(builder, {load(0), load(1), load(2)}, scale) : load(0);
}

// It leaves the operands' old ops, which then describe what the workspaces hold.
std::vector<Workspace> read_workspaces(Function& function, const Target& target) {
  if (!function.attributes.has("packed_operands")) return {};
  const std::vector<Op*> dots = find_all(*function.body, OpKind::Dot);
  const Ints places = function.attributes.ints("packed_operands");
  function.attributes.erase("packed_operands");
  const auto operands = mapped(places, [&](int64_t place) {
    return as_packable(function, dots.at(place / 2), place % 2, target);
  });

  std::vector<Workspace> workspaces;
  // Every box of a tensor that is only copied shares one.
  const auto key = [](const PackableOperand& x) {
    const Value* source = x.tile->defined_by(OpKind::Load) ? x.tile->op->operand(0) : x.tile;
    return std::tuple(source, x.box().dims(), x.inner, x.in_parts);
  };
  for (size_t i = 0; i < places.size(); ++i) {
    if (!operands[i]) continue;  // A check of its bounds has since been put in its way.
    const PackableOperand& operand = *operands[i];
    auto found = std::ranges::find(workspaces, key(operand),
                                   [&](const Workspace& each) { return key(each.operand); });
    if (found == workspaces.end())
      found = workspaces.insert(found, {operand, add_workspace(function, operand)});
    Value*& used = dots[places[i] / 2]->operands[places[i] % 2];
    Value* tile = load_from(*found, operand, scale_of_parts(function));
    used = with_source(used, Builder::after(tile).cast(tile, used->dtype()));
  }
  return workspaces;
}

// Builds the kernel that fills a workspace. It takes the same params as the one that reads it.
class PackingKernel {
 public:
  PackingKernel(const Function& reader, const Workspace& workspace)
      : workspace_(workspace), operand_(workspace.operand), top_(*kernel_.body) {
    kernel_.name = cat(reader.name, "_pack");
    kernel_.files = reader.files;
    if (reader.attributes.flag("fast_math")) kernel_.attributes.set("fast_math", 1);
    top_.location = operand_.box().op->location;
    for (const Op* param : reader.params()) clone(top_, param, map_);
    choose_tile(reader);
  }

  Function build() {
    const TensorOp like = operand_.box().tensor();
    const auto step = [&](int64_t dim) {
      const auto place = std::ranges::find(dims_, dim);
      return place == dims_.end() ? 1 : shape_[place - dims_.begin()].size;
    };
    const auto size = [&](Builder& builder, int64_t dim) {
      return Expr(&builder, of(like.size(dim)));
    };
    Values counts;
    for (int64_t dim = 0; dim < like.rank(); ++dim) {
      const Expr length = operand_.repeats_along(dim) ? min(size(top_, dim), 1) : size(top_, dim);
      counts.push_back(((length + (step(dim) - 1)) / step(dim)).value);
    }
    for (const Op* load : operand_.loads) of(load->operand(0));
    Value* destination = of(workspace_.tensor);

    Block& body = top_.create(OpKind::Grid, counts)->add_block();
    Builder builder(body, top_.location);
    for (int64_t dim = 0; dim < like.rank(); ++dim)
      box_.push_back(builder.mul(body.add_argument(counts[dim]->type), step(dim)));
    for (const int64_t dim : dims_)
      box_.push_back(min(size(builder, dim) - Expr(&builder, box_[dim]), step(dim)).value);
    Value* tile = compute(builder, operand_.tile);
    Values parts{tile};
    if (operand_.in_parts) {
      const FloatParts three = split_into_parts(builder, tile, scale_of_parts(kernel_));
      parts.assign(three.begin(), three.end());
    }
    for (int64_t part = 0; part < std::ssize(parts); ++part) {
      Values operands = workspace_.origins(builder, part, box_);
      operands.insert(operands.begin(), {destination, parts[part]});
      builder.create(OpKind::Store, operands, {}, workspace_.box_attributes(dims_));
    }
    remove_dead_code(*kernel_.body);
    return std::move(kernel_);
  }

 private:
  // Long rows if they are copied as they lie, and else a square.
  void choose_tile(const Function& reader) {
    const BoxAccess box = operand_.box();
    const auto source = contiguous_dim(box);
    const bool transposes = source && box.dims()[*source] != operand_.inner;
    const auto is_outer = [&](int64_t dim) { return dim != operand_.inner; };
    dims_ = {transposes ? box.dims()[*source] : filtered(box.dims(), is_outer).back(),
             operand_.inner};
    const int64_t bytes = bytes_of(box.tensor().dtype());
    const int64_t columns =
        transposes ? 64
                   : std::min(next_power_of_two(length_along(reader, box, operand_.inner)),
                              kSpanBytes / bytes);
    shape_ = {kTileElements / columns, columns};
  }

  // A scalar or a tensor of the reader.
  Value* of(Value* value) {
    if (map_.has(value)) return map_(value);
    for (Value* operand : value->op->operands) of(operand);
    return clone(top_, value->op, map_)->result();
  }

  Value* compute(Builder& builder, Value* value) {
    if (tiles_.has(value)) return tiles_(value);
    const Op* op = value->op;
    Values operands = box_;
    Attributes attributes = op->attributes;
    if (op->is(OpKind::Load)) {
      operands.insert(operands.begin(), of(op->operand(0)));
      attributes = {{"dims", dims_}};
    } else {
      operands = mapped(op->operands, [&](Value* x) { return compute(builder, x); });
    }
    const Type type = Type::tile(value->dtype(), value->type.is_tile() ? shape_ : Shape());
    tiles_.set(value, builder.value(op->kind, operands, type, attributes));
    return tiles_(value);
  }

  const Workspace& workspace_;
  const PackableOperand& operand_;
  Function kernel_;
  Builder top_;
  ValueMap map_;
  ValueMap tiles_;
  Ints dims_;  // Of the tensors, along which a tile runs.
  Shape shape_;
  Values box_;  // The origins and the counts of a program's tile.
};

Value* allocate(LaunchEditor& editor, Op* launch, TensorOp tensor) {
  host::Symbols sizes;
  host::Symbols strides;
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    sizes.push_back(editor.on_host(launch, tensor.size(dim)));
    strides.push_back(editor.on_host(launch, tensor.stride(dim)));
  }
  return editor.allocate(launch, tensor.dtype(), sizes, strides);
}

}  // namespace

void pack_operands(LaunchEditor& editor, const Target& target) {
  for (Op* launch : editor.launches()) {
    Function& reader = editor.kernel_of(launch);
    std::vector<Function> kernels;
    for (const Workspace& workspace : read_workspaces(reader, target)) {
      launch->operands.push_back(allocate(editor, launch, TensorOp(workspace.tensor)));
      kernels.push_back(PackingKernel(reader, workspace).build());
    }
    if (!kernels.empty()) remove_dead_code(*reader.body);
    for (Function& kernel : kernels)
      editor.launch(Builder::before(launch), std::move(kernel), {}, launch->operands);
  }
}

void read_packed_operands(Function& function, const Target& target) {
  if (!read_workspaces(function, target).empty()) remove_dead_code(*function.body);
}

}  // namespace tile
