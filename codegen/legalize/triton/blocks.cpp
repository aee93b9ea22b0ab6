#include "codegen/legalize/triton/passes.h"

#include <algorithm>

#include "codegen/analysis/integers.h"
#include "codegen/gpu/layout/boxes.h"
#include "codegen/ir/scalar_program.h"

namespace tile {
namespace {

constexpr int64_t kLongestSide = 256;
constexpr int64_t kPieceBytes = 16;
constexpr size_t kMostDims = 5;

// Where the live lanes end in the tensor, if that is the same for every position of the box.
std::optional<Affine> extent_of(BoxAccess box, int dim) {
  const int64_t along = box.dims()[dim];
  const Op* least = box.count(dim)->defined_by(OpKind::Min);
  Values bounds = least ? least->operands : Values{box.count(dim)};
  std::erase_if(bounds, [&](Value* bound) {
    return provably_at_most(box.value()->type.size(dim), Affine::of(bound));
  });
  if (bounds.empty()) return Affine::of(box.tensor().size(along));
  const Affine end = Affine::of(box.origin(along)) + Affine::of(bounds[0]);
  const auto is_known = [](const auto& term) { return is_host_scalar(term.first); };
  return bounds.size() == 1 && std::ranges::all_of(end.terms, is_known) ? std::optional(end)
                                                                        : std::nullopt;
}

bool has_block_geometry(BoxAccess box) {
  const Type& type = box.value()->type;
  const TensorOp tensor = box.tensor();
  const auto row = contiguous_dim(box);
  if (!row || box.mask() || type.rank() < 2 || type.dtype == DType::Bool) return false;
  const int64_t run = std::min(type.size(*row), aligned_run(box, kPieceBytes));
  const auto moves = [&](int64_t dim) { return dim >= 0 && constant_int(tensor.stride(dim)) != 0; };
  const auto is_short = [&](int64_t dim) {
    Value* size = tensor.size(dim);
    return size->dtype() == DType::I32 || provably_at_most(Affine::of(size), INT32_MAX);
  };
  // Also along a dimension of size 1.
  const auto is_aligned = [&](int64_t dim) {
    return is_multiple_of(tensor.stride(dim), kPieceBytes / bytes_of(type.dtype));
  };
  const Ints dims = mapped_dims(box);
  return std::all_of(dims.begin() + 1, dims.end(), is_aligned) &&
         run * bytes_of(type.dtype) >= kPieceBytes && dims.size() <= kMostDims &&
         std::ranges::max(type.shape, {}, &Dim::size).size <= kLongestSide &&
         std::ranges::all_of(box.dims(), moves) && std::ranges::all_of(dims, is_short);
}

void try_block(BoxAccess box) {
  if (!has_block_geometry(box)) return;
  const Ints dims = mapped_dims(box);
  Builder builder = Builder::before(box.op);
  Values extents;
  for (int dim = 0; dim < box.rank(); ++dim) {
    const std::optional<Affine> extent = extent_of(box, dim);
    if (!extent) return;
    extents.push_back(extent->build(builder, box.count(dim)->dtype()));
    // A descriptor is trusted to store only rows of whole pieces.
    const bool is_stored_row = box.op->is(OpKind::Store) && box.dims()[dim] == dims[0];
    const int64_t piece = kPieceBytes / bytes_of(box.tensor().dtype());
    if (is_stored_row && !is_multiple_of(extents.back(), piece)) return;
  }
  for (int dim = 0; dim < box.rank(); ++dim) box.count(dim) = extents[dim];
  box.op->attributes.set("block_dims", Ints(dims.rbegin(), dims.rend()));
}

}  // namespace

void choose_blocks(Function& function, const Config& config, const Target& target) {
  const auto indexing = static_cast<Indexing>(config.indexing);
  // A descriptor's copies are asynchronous, and a barrier does not order them.
  const bool has_descriptors = target.has_tma && !has_op(*function.body, OpKind::Barrier);
  if (indexing == Indexing::Pointer || (indexing == Indexing::Descriptor && !has_descriptors))
    return;
  for (const OpKind kind : {OpKind::Load, OpKind::Store}) {
    for (Op* op : find_all(*function.body, kind)) try_block({op});
  }
}

}  // namespace tile
