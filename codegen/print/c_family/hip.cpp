#include "codegen/print/c_family/primitives.h"

#include "codegen/support/numbers.h"
#include "embedded/preludes.h"

namespace tile {
namespace {

// The LDS is dynamic, so LLVM cannot see how few waves it leaves room for. It would save registers
// for waves that never come, by waiting for each LDS read as soon as it is issued.
std::string define_occupancy(const Function& function, const Target& target,
                             const GpuKernel& kernel) {
  constexpr int64_t kSimds = 4;
  constexpr int64_t kWaveSlots = 8;
  const auto waves_per_simd = [&](int64_t blocks) {
    return std::min(kWaveSlots, ceil_div(blocks * kernel.threads, kSimds * target.warp_size));
  };
  if (target.matrix_unit != MatrixUnit::Mfma) return "#define OCCUPANCY\n";
  const int64_t most = target.shared_bytes / std::max<int64_t>(kernel.shared_bytes, 1);
  const int64_t least = std::min(most, function.attributes.integer("least_blocks", 1));
  return cat("#define OCCUPANCY amdgpu_waves_per_eu(", waves_per_simd(least), ", ",
             waves_per_simd(most), ")\n");
}

}  // namespace

Primitives hip_primitives(const Function& function, const Target& target, const GpuKernel& kernel) {
  const std::string always =
      cat(define_occupancy(function, target, kernel), embedded::hip_primitives_cuh);
  if (!calls(function, "warp_dot")) return {always, ""};
  return {cat(always, "\n", embedded::mfma_cuh), cat("\n", embedded::warp_dot_cuh)};
}

}  // namespace tile
