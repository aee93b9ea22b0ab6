#include "codegen/gpu/layout/boxes.h"

#include <algorithm>
#include <numeric>

#include "codegen/analysis/integers.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/ir/scalar_program.h"

namespace tile {
namespace {

constexpr int64_t kTmaAlignment = 16;
constexpr size_t kMostMappedDims = 5;

bool can_map(BoxAccess box) {
  const TensorOp tensor = box.tensor();
  if (box.mask() || aligned_run(box, kTmaAlignment) * bytes_of(tensor.dtype()) < kTmaAlignment) {
    return false;
  }
  const auto moves = [&](int64_t dim) { return dim >= 0 && constant_int(tensor.stride(dim)) != 0; };
  const auto host_knows = [&](int64_t dim) {
    return is_host_scalar(tensor.size(dim)) && is_host_scalar(tensor.stride(dim));
  };
  const Ints dims = mapped_dims(box);
  return std::ranges::all_of(box.dims(), moves) && dims.size() <= kMostMappedDims &&
         std::ranges::all_of(dims, host_knows);
}

Value* at_most(Builder& builder, const Affine& a, const Affine& b, DType dtype) {
  if (provably_at_most(a, b)) return builder.boolean(true);
  return builder.apply(OpKind::Le, {a.build(builder, dtype), b.build(builder, dtype)});
}

// Whether the lanes that are live along this dimension are those inside the tensor.
Value* ends_with_tensor(Builder& builder, BoxAccess box, int tile_dim) {
  const int64_t dim = box.dims()[tile_dim];
  const Affine size = Affine::of(box.tensor().size(dim));
  const Affine room = size - Affine::of(box.origin(dim));
  const int64_t lanes = box.value()->type.size(tile_dim);
  Value* count = box.count(tile_dim);
  if (provably_at_most(lanes, Affine::of(count))) return builder.boolean(true);

  const DType dtype = box.tensor().offset_dtype();
  // An empty tensor has no tensor map, and no live lanes.
  const bool has_lanes = provably_at_most(1, Affine::of(count));
  Value* exact = has_lanes ? builder.boolean(true) : at_most(builder, 1, size, dtype);
  const Op* least = count->defined_by(OpKind::Min);
  for (Value* bound : least ? least->operands : Values{count}) {
    Value* covers = builder.apply(OpKind::Or, {at_most(builder, room, Affine::of(bound), dtype),
                                               at_most(builder, lanes, Affine::of(bound), dtype)});
    exact = builder.both(exact, covers);
  }
  return exact;
}

}  // namespace

std::optional<int64_t> contiguous_dim(BoxAccess box) {
  std::optional<int64_t> found;
  for (int dim = 0; dim < box.rank(); ++dim) {
    const int64_t along = box.dims()[dim];
    if (!box.tensor().is_contiguous(along)) continue;
    if (!found || constant_int(box.tensor().size(along)) != 1) found = dim;
  }
  return found;
}

int64_t aligned_run(BoxAccess box, int64_t bytes) {
  const TensorOp tensor = box.tensor();
  const auto contiguous = contiguous_dim(box);
  if (!contiguous) return 1;
  const int64_t along = box.dims()[*contiguous];
  int64_t run =
      std::max<int64_t>(std::min(bytes, tensor.alignment()) / bytes_of(tensor.dtype()), 1);
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    if (dim != along && constant_int(tensor.size(dim)) == 1) continue;
    run = std::gcd(run, known_divisor(dim == along ? box.origin(dim) : tensor.stride(dim)));
  }
  return run;
}

int64_t whole_run(BoxAccess box, int64_t bytes) {
  const auto dim = contiguous_dim(box);
  return dim ? std::gcd(aligned_run(box, bytes), known_divisor(box.count(*dim))) : 1;
}

bool is_misaligned(BoxAccess box) {
  return contiguous_dim(box) &&
         aligned_run(box, kLeastShiftedBytes) * bytes_of(box.tensor().dtype()) < kLeastShiftedBytes;
}

bool goes_in_spans(BoxAccess box, int64_t warp_size) {
  if (!is_misaligned(box) || box.is_masked_by_lane()) return false;
  const Type& type = box.value()->type;
  const int64_t dim = contiguous_dim(box).value_or(0);
  const int64_t runs = runs_in_span(type.layout, dim, warp_size);
  const int64_t bytes = run_length(type.layout, dim) * bytes_of(type.dtype);
  // A few loads cost less than a span's two ends, and nothing waits for them at once.
  const bool are_few = runs == 1 && (bytes_of(type.dtype) >= 4 || bytes == kLeastShiftedBytes);
  return runs > 0 && bytes >= kLeastShiftedBytes && !(are_few && box.op->is(OpKind::Load));
}

Ints mapped_dims(BoxAccess box) {
  const TensorOp tensor = box.tensor();
  Ints dims{box.dims()[contiguous_dim(box).value_or(0)]};
  for (int dim = tensor.rank() - 1; dim >= 0; --dim) {
    const bool moves = constant_int(tensor.size(dim)) != 1 && constant_int(tensor.stride(dim)) != 0;
    if (dim != dims[0] && (moves || contains(box.dims(), dim))) dims.push_back(dim);
  }
  return dims;
}

Value* tma_condition(Builder& builder, BoxAccess box) {
  if (!can_map(box)) return builder.boolean(false);
  const TensorOp tensor = box.tensor();
  const Ints dims = mapped_dims(box);
  Value* holds = builder.boolean(true);
  for (int dim = 0; dim < box.rank(); ++dim) {
    holds = builder.both(holds, ends_with_tensor(builder, box, dim));
  }
  for (const int64_t dim : dims) {
    Value* size = tensor.size(dim);
    if (size->dtype() != DType::I64) continue;
    holds = builder.both(holds, at_most(builder, Affine::of(size), INT32_MAX, DType::I64));
  }
  // A TMA store is trusted only with rows that are whole 16-byte pieces.
  const int64_t piece = kTmaAlignment / bytes_of(tensor.dtype());
  if (has_trait(box.op->kind, kWrites) && !is_multiple_of(tensor.size(dims[0]), piece)) {
    Value* rest = builder.apply(OpKind::And, tensor.size(dims[0]), piece - 1);
    holds = builder.both(holds, builder.apply(OpKind::Eq, rest, 0));
  }
  return holds;
}

}  // namespace tile
