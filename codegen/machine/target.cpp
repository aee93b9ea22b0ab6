#include "codegen/machine/target.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "codegen/support/error.h"

namespace tile {
namespace {

constexpr int64_t bits_of(std::initializer_list<DType> dtypes) {
  int64_t bits = 0;
  for (const DType dtype : dtypes) bits |= int64_t{1} << static_cast<int>(dtype);
  return bits;
}

constexpr int64_t kUsualInputs = bits_of({DType::F16, DType::BF16, DType::I8});

// From sm_89 on a warp takes fp8, which it widens in registers. mma.sync itself would add that up
// with fewer bits than f32 has.
Target nvidia_target(std::string_view arch, int version) {
  if (version < 80) throw Unsupported(cat(arch, " is too old: sm_80 or newer is needed"));
  const bool is_hopper = arch == "sm_90a";
  const bool is_large = version == 90 || version == 100 || version == 103;
  const int64_t shared_kib = is_large ? 227 : version == 80 || version == 87 ? 163 : 99;
  return {
      .name = std::string(arch),
      .is_gpu = true,
      .num_sms = version == 90 ? 132 : 108,
      .vector_bytes = 16,
      .registers = 65536,
      .warp_size = 32,
      .max_threads = 1024,
      .shared_bytes = shared_kib * 1024,
      .has_tma = is_hopper,
      .has_wgmma = is_hopper,
      .max_cluster = is_large ? 8 : 1,
      .matrix_unit = MatrixUnit::MmaSync,
      .matrix_inputs = kUsualInputs | (version >= 89 ? bits_of({DType::F8E4M3, DType::F8E5M2}) : 0),
      .has_async_copy = true,
      .has_pair_max = true,
      .has_branching_division = true,
      .has_dependent_launch = version >= 90};
}

struct Instinct {
  std::string_view name;
  int64_t num_sms;
  int64_t shared_kib;
  int64_t chiplets;
  int64_t float8_inputs;
};

constexpr std::array kInstincts = {
    Instinct{"gfx90a", 104, 64, 1, 0},
    Instinct{"gfx942", 304, 64, 8, bits_of({DType::F8E4M3FNUZ, DType::F8E5M2FNUZ})},
    Instinct{"gfx950", 256, 160, 8, bits_of({DType::F8E4M3, DType::F8E5M2})},
};

Target amd_target(std::string_view arch) {
  Target target{.name = std::string(arch),
                .is_gpu = true,
                .num_sms = 96,
                .vector_bytes = 16,
                .registers = 131072,
                .warp_size = arch.starts_with("gfx9") ? 64 : 32,
                .max_threads = 1024,
                .shared_bytes = int64_t{64} * 1024,
                .dialect = Dialect::Hip,
                .sinks_arithmetic = true};
  const auto* instinct = std::ranges::find(kInstincts, arch, &Instinct::name);
  if (instinct == kInstincts.end()) return target;
  target.num_sms = instinct->num_sms;
  target.shared_bytes = instinct->shared_kib * 1024;
  target.chiplets = instinct->chiplets;
  target.matrix_unit = MatrixUnit::Mfma;
  target.matrix_inputs = kUsualInputs | bits_of({DType::F32}) | instinct->float8_inputs;
  return target;
}

}  // namespace

Target gpu_target(std::string_view arch) {
  int version = 0;
  if (arch.starts_with("sm_") || arch.starts_with("gfx")) {
    std::from_chars(arch.begin() + 3, arch.end(), version);
  }
  if (version == 0) {
    throw UserError("InvalidConfig",
                    cat("'", arch, "' is not a GPU architecture such as sm_90a or gfx942"));
  }
  return arch.starts_with("gfx") ? amd_target(arch) : nvidia_target(arch, version);
}

}  // namespace tile
