// The part of the model for dots that each warp does alone. Its rates are not fitted to timings.
#include <cmath>

#include "codegen/gpu/layout/warp_dots.h"
#include "codegen/machine/rates.h"
#include "codegen/tune/gpu_dots.h"

namespace tile {

bool GpuDotModel::on_warp_units(const Op* dot) const {
  const Shape& shape = dot->result()->type.shape;
  const bool is_widened = is_float8(dot->operand(0)->dtype()) && target_.multiplies(DType::F16);
  return !on_wgmma(dot) && (is_widened || warps_take_inputs(dot, target_)) &&
         elements(Shape(shape.begin(), shape.end() - 2)) == 1;
}

GpuDotModel::DotStep GpuDotModel::warp_step(const Config& config) const {
  int64_t sums = 0;
  for (const Op* dot : dots_) sums += elements(dot->result()->type.shape);
  const int64_t warps = choose_warps(sums, config.num_warps, target_);
  const int64_t threads = warps * target_.warp_size;
  DotStep step{.registers = sums / threads};
  for (const Op* dot : dots_) {
    const Shape& a = dot->operand(0)->type.shape;
    const Shape& b = dot->operand(1)->type.shape;
    const int64_t bytes = bytes_of(dot->operand(0)->dtype());
    const auto [row_warps, column_warps] = split_among_warps(
        size_of(a[a.size() - 2]), size_of(b.back()), warps, !works_on_rows_ && streams(a));
    const int64_t left = elements(a) * bytes;
    const int64_t right = elements(b) * bytes;
    const bool is_held = is_chained(dot) || (!target_.has_async_copy && !streams(a) &&
                                             left <= kMostHeldBytes * threads);
    if (is_held) {
      // A result makes room for what is rounded from it, though AMD's compiler is slow to see that.
      if (!target_.has_async_copy) step.registers += left / row_warps / target_.warp_size / 4;
    } else {
      (streams(a) ? step.streamed : step.resident) += left;
    }
    (streams(b) ? step.streamed : step.resident) += right;

    const double busy =
        std::min(static_cast<double>(row_warps * column_warps) / kSm.warp_units, 1.0);
    const bool is_exact_f32 = bytes == 4 && target_.multiplies(DType::F32);
    const auto products = static_cast<double>(left * size_of(b.back()) * (is_exact_f32 ? 4 : 1));
    const auto reads = static_cast<double>((is_held ? 0 : left * column_warps) + right * row_warps);
    step.arithmetic += std::hypot(products / kSm.warp_unit_bytes_per_cycle / busy,
                                  reads / kSm.shared_bytes_per_cycle);
  }
  // The next operands wait in a second slot, or else in registers.
  if (target_.has_async_copy) {
    step.least_shared = step.shared_bytes(2);
  } else {
    step.least_shared = step.shared_bytes(1);
    step.registers += step.streamed / threads / 4;
  }
  return step;
}

}  // namespace tile
