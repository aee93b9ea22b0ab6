#include "codegen/print/c_family/print.h"

#include <array>

#include "codegen/print/c_family/primitives.h"
#include "embedded/preludes.h"

namespace tile {
namespace {

bool has_bit_fields(const Function& function) {
  return calls(function, "float_of_field") || calls(function, "pair_of_fields");
}

bool has_ragged_rows(const Function& function) {
  return std::ranges::any_of(std::array{"load_span", "store_span", "load_part", "store_part",
                                        "load_ends", "store_rotated"},
                             [&](const char* name) { return calls(function, name); });
}

void check_param_bytes(const Function& function, Dialect dialect, const GpuKernel& kernel) {
  const int64_t most = dialect == Dialect::Hip ? 4096 : 32764;
  int64_t bytes = 0;
  for (const Type& param : kernel.params) {
    bytes = round_up(bytes, argument_bytes(param)) + argument_bytes(param);
  }
  if (bytes <= most || kernel.table) return;
  throw Unsupported(cat("one launch passes at most ", most, " bytes, and the ",
                        kernel.params.size(), " tensors and numbers of this loop take ", bytes,
                        ". Put the `for` over the list around the loop over tiles, not inside it"),
                    function.body->last()->location);
}

}  // namespace

void print_gpu_source(const Function& function, const Target& target, GpuKernel& kernel) {
  check_param_bytes(function, target.dialect, kernel);
  constexpr std::array kByDialect{cuda_primitives, hip_primitives};
  const Primitives primitives =
      kByDialect.at(static_cast<int>(target.dialect))(function, target, kernel);
  const std::string prelude =
      cat(embedded::types_cuh, "\n#ifndef TILE_SIMULATOR\n", primitives.of_hardware,
          "#else\n#include \"tile_simulator.h\"\n#endif\n\n", embedded::helpers_cuh,
          has_float8(function) ? cat("\n", embedded::float8_cuh) : "", primitives.derived,
          has_bit_fields(function) ? cat("\n", embedded::bit_fields_cuh) : "",
          calls(function, "divide_") ? cat("\n", embedded::division_cuh) : "",
          has_ragged_rows(function) ? cat("\n", embedded::ragged_cuh) : "",
          calls(function, "atomic_") ? cat("\n", embedded::atomics_cuh) : "",
          kernel.table ? cat("\n", embedded::table_cuh) : "",
          function.attributes.flag("dtype_asserts") ? cat("\n", embedded::type_checks_cuh) : "");
  const std::string heading =
      cat("KERNEL(", kernel.threads, ", ", function.attributes.integer("least_blocks", 0), ")",
          kernel.cluster > 1 ? cat(" CLUSTER(", kernel.cluster, ")") : "");
  const PrintedKernel printed = print_c_kernel(function, target.dialect, heading, prelude);
  kernel.name = printed.name;
  kernel.source = cat(prelude, "\n", printed.definition);
}

}  // namespace tile
