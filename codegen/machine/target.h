#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "codegen/ir/dtype.h"

namespace tile {

// Which prelude and which compiler the printed source is for.
enum class Dialect : uint8_t { Cuda, Hip };

// What multiplies matrices in a warp or in a CPU's core. See matrix_units.h.
enum class MatrixUnit : uint8_t { None, MmaSync, Mfma, Avx512Bf16, Amx };

// What a machine can do. Passes read the capabilities, never the name.
struct Target {
  std::string name;
  bool is_gpu = false;
  int64_t num_sms = 1;            // A GPU's SMs, which AMD calls CUs.
  int64_t cpu_threads = 1;        // Only for choosing a config.
  int64_t vector_bytes = 16;      // A CPU's vector register, or a GPU thread's widest access.
  int64_t registers = 16;         // A CPU's vector registers, or an SM's 32-bit ones.
  int64_t cache_bytes = 1 << 20;  // The largest cache that a CPU core has to itself.

  int64_t warp_size = 1;
  int64_t max_threads = 1;
  int64_t shared_bytes = 0;  // The most for one block.
  bool has_tma = false;      // With mbarriers.
  bool has_wgmma = false;
  int64_t max_cluster = 1;  // Blocks that can reach each other's shared memory.

  Dialect dialect = Dialect::Cuda;
  MatrixUnit matrix_unit = MatrixUnit::None;
  int64_t matrix_inputs = 0;            // A bit for each dtype that the matrix unit takes.
  bool has_async_copy = false;          // cp.async.
  bool has_pair_max = false;            // Of two pairs of 16-bit floats, in one instruction.
  bool has_branching_division = false;  // Each f32 division tests for a slow side of its own.
  bool has_dependent_launch = false;    // A kernel can start before the one before it has ended.
  bool sinks_arithmetic = false;        // Its compiler delays a sum until its first use.
  int64_t chiplets = 1;                 // Each has its own L2, and they are dealt blocks in turn.

  // Set if another compiler makes the code, from source. See codegen/source_language.h.
  std::string language;

  bool multiplies(DType dtype) const { return (matrix_inputs >> static_cast<int>(dtype) & 1) != 0; }
  bool multiplies_tf32() const { return matrix_unit == MatrixUnit::MmaSync; }
};

// "sm_90a", "sm_86", "gfx942" and so on. Throws UserError for a name that is not an architecture.
Target gpu_target(std::string_view arch);

// The same for a machine as another compiler drives it.
Target triton_target(std::string_view arch);
Target tileir_target(std::string_view arch);
Target tpu_target(std::string_view arch);

}  // namespace tile
