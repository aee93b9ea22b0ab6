#include "codegen/targets/target.h"

#include <charconv>

#include "codegen/support/error.h"

namespace tile {

Target gpu_target(std::string_view arch) {
  int version = 0;
  if (arch.starts_with("sm_")) std::from_chars(arch.begin() + 3, arch.end(), version);
  if (version == 0) {
    throw UserError("InvalidConfig", cat("'", arch, "' is not a GPU architecture such as sm_90a"));
  }
  if (version < 80) throw Unsupported(cat(arch, " is too old: sm_80 or newer is needed"));
  const bool is_hopper = arch == "sm_90a";
  const int64_t shared_kib = version == 90 || version == 100 ? 227 : version == 80 ? 163 : 99;
  return {.name = std::string(arch),
          .is_gpu = true,
          .processors = version == 90 ? 132 : 108,
          .vector_bytes = 16,
          .registers = 65536,
          .warp_size = 32,
          .max_threads = 1024,
          .shared_bytes = shared_kib * 1024,
          .has_bulk_copy = is_hopper,
          .has_group_mma = is_hopper,
          .max_cluster = is_hopper ? 8 : 1};
}

}  // namespace tile
