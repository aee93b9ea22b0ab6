// Indices that step evenly, each along a dimension of its own, reach a box. One that skips elements
// does so in a view that has a further dimension for it:
//
//   x[2 * t + 1]    becomes    x.view(-1, 2)[t, 1]
#include "codegen/gpu/schedule/memory/box_indices.h"

#include <algorithm>

#include "codegen/analysis/lane_runs.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

void index_as_box(IndexedAccess access) {
  std::optional<BoxStart> start = as_box(access);
  if (!start) return;
  auto& [operands, dims] = *start;
  const Type& type = access.value()->type;
  const bool loads = access.op->is(OpKind::Gather);
  Builder builder = Builder::before(access.op);
  for (const Dim& dim : type.shape) operands.push_back(builder.integer(dim.size));
  if (constant_int(access.mask()) != 1) operands.push_back(access.mask());
  const Op* box = builder.create(loads ? OpKind::Load : OpKind::Store, operands,
                                 loads ? std::vector{type} : std::vector<Type>{}, {{"dims", dims}});
  replace_op(access.op, box->result_values());
}

}  // namespace

std::optional<BoxStart> as_box(IndexedAccess access) {
  const Type& type = access.value()->type;
  const TensorOp tensor = access.tensor();
  Integers integers;
  LaneValues lanes(integers);
  Builder builder = Builder::before(access.op);
  TensorView view(tensor);
  Values origins;
  Values within;  // The origins along the further dimensions.
  Ints dims(type.rank(), -1);
  for (int along = 0; along < tensor.rank(); ++along) {
    Value*& origin = origins.emplace_back(access.index(along));
    if (origin->type.is_scalar()) continue;
    const std::optional<LaneAffine>& index = lanes.of(origin);
    if (!index) return std::nullopt;
    const int64_t step = std::ranges::max(index->steps);
    const auto dim = step >= 1 && step <= kLongestStep ? index->only_dim(step) : std::nullopt;
    if (!dim || dims[*dim] >= 0) return std::nullopt;
    dims[*dim] = along;
    origin = index->base.build(builder, origin->dtype());
    if (step == 1) continue;
    const int64_t rest = index->base.constant - floor_div(index->base.constant, step) * step;
    // Along a row, the elements between the lanes may be read too.
    if (integers.divisor(index->base - rest) % step != 0 ||
        (tensor.is_contiguous(along) && !is_multiple_of(tensor.size(along), step))) {
      return std::nullopt;
    }
    // A window whose rows end inside a vector is read sooner by elements.
    if (!tensor.is_contiguous(along) && access.op->is(OpKind::Gather) &&
        uniform_run(access.mask(), type.rank() - 1) % 2 != 0) {
      return std::nullopt;
    }
    origin =
        builder.apply(OpKind::FloorDiv, (index->base - rest).build(builder, origin->dtype()), step);
    within.push_back(builder.integer(rest));
    // A copy may run to the end of the view, so that has no row whose place is past the tensor.
    Value* padded =
        view.builder.add(tensor.size(along), tensor.is_contiguous(along) ? 0 : step - 1 - rest);
    view.sizes[along] = view.builder.apply(OpKind::FloorDiv, padded, step);
    view.strides[along] =
        view.builder.mul(view.builder.cast(tensor.stride(along), tensor.offset_dtype()), step);
    view.sizes.push_back(view.builder.integer(step, tensor.size(along)->dtype()));
    view.strides.push_back(tensor.stride(along));
  }
  if (contains(dims, -1)) return std::nullopt;
  Values operands{within.empty() ? access.op->operand(0) : view.build()};
  if (!access.op->is(OpKind::Gather)) operands.push_back(access.value());
  operands.insert(operands.end(), origins.begin(), origins.end());
  operands.insert(operands.end(), within.begin(), within.end());
  return BoxStart{operands, dims};
}

void box_indices(Function& function) {
  const auto is_plain = [](const Op* op) { return op->is(OpKind::Gather, OpKind::Scatter); };
  if (function.attributes.flag("follows_addresses")) return;
  for (Op* op : find_all(*function.body, is_plain)) index_as_box({op});
  remove_dead_code(*function.body);
}

}  // namespace tile
