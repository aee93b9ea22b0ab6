#include "codegen/targets/hip/primitives.h"

namespace tile {
namespace {

constexpr std::string_view kPrimitives =
#include "embedded/hip_primitives.cuh.inc"
    ;
constexpr std::string_view kMfma =
#include "embedded/mfma.cuh.inc"
    ;
constexpr std::string_view kWarpDot =
#include "embedded/warp_dot.cuh.inc"
    ;

}  // namespace

Primitives hip_primitives(const Function& function) {
  if (!calls(function, "warp_dot")) return {std::string(kPrimitives), ""};
  return {cat(kPrimitives, "\n", kMfma), cat("\n", kWarpDot)};
}

}  // namespace tile
