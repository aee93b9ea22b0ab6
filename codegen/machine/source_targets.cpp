// Machines whose code another compiler makes.
#include <algorithm>
#include <array>
#include <functional>

#include "codegen/machine/target.h"
#include "codegen/support/error.h"

namespace tile {
namespace {

struct Chip {
  std::string_view name;
  int64_t vector_mebibytes;  // Of each core.
};

constexpr std::array<Chip, 5> kChips{
    {{"v4", 16}, {"v5e", 128}, {"v5p", 64}, {"v6e", 128}, {"7x", 64}}};

}  // namespace

Target triton_target(std::string_view arch) {
  Target target = gpu_target(arch == "sm_90" ? "sm_90a" : arch);
  target.max_cluster = 1;
  if (target.dialect == Dialect::Hip) return target;
  const int version = std::stoi(std::string(arch.substr(3)));
  target.has_tma = version >= 90;
  return target;
}

// tileiras finds the instructions itself, so the capabilities only guide the choice of tiles.
Target tileir_target(std::string_view arch) {
  if (!arch.starts_with("sm_")) {
    throw UserError(
        "InvalidAPIUsage",
        cat("The backend tileir needs an architecture such as sm_100, not ", arch, "."));
  }
  if (arch.ends_with('a')) arch.remove_suffix(1);
  const bool has_large_dots = gpu_target(arch).max_cluster > 1;
  Target target = gpu_target(has_large_dots ? "sm_90a" : arch);
  target.name = arch;
  target.max_cluster = 1;
  return target;
}

Target tpu_target(std::string_view arch) {
  const auto* chip = std::ranges::find(kChips, arch, &Chip::name);
  if (chip == kChips.end()) {
    throw UserError("InvalidAPIUsage", cat("'", arch, "' is none of the TPUs ",
                                           join(kChips, ", ", std::mem_fn(&Chip::name)), "."));
  }
  // The rest is the compiler's own.
  return {.name = std::string(arch), .shared_bytes = (chip->vector_mebibytes << 20) / 8 * 7};
}

}  // namespace tile
