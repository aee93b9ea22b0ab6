#include "codegen/machine/rates.h"

namespace tile {
namespace {

// Only kSm is fitted to times. The others differ from it as their data sheets do.

// A100.
constexpr SmRates kAmpere = [] {
  SmRates rates;
  rates.cycles_per_second = 1.4e9;
  rates.memory_bytes_per_cycle = 11;
  rates.cache_bytes_per_cycle = 32;
  rates.warp_unit_bytes_per_cycle = 1900;
  rates.issue_cycles *= 1.5;  // It has half as many units for f32.
  return rates;
}();

// The cards with about 100 KiB of shared memory, such as an RTX 3090 or an L40S.
constexpr SmRates kSmallNvidia = [] {
  SmRates rates;
  rates.memory_bytes_per_cycle = 5;
  rates.cache_bytes_per_cycle = 20;
  rates.warp_unit_bytes_per_cycle = 1024;
  return rates;
}();

// MI300X. An instruction serves 64 threads in four cycles.
constexpr SmRates kAmd = [] {
  SmRates rates;
  rates.memory_bytes_per_cycle = 8;
  rates.cache_bytes_per_cycle = 32;
  rates.warp_unit_bytes_per_cycle = 2048;
  rates.issue_cycles *= 2;
  rates.instruction_cycles *= 1.5;
  rates.special_cycles *= 2;
  return rates;
}();

const SmRates& rates_with_dots(const Target& target) {
  if (target.dialect == Dialect::Hip) return kAmd;
  if (target.shared_bytes > 200 << 10) return kSm;
  return target.shared_bytes > 128 << 10 ? kAmpere : kSmallNvidia;
}

// Many small blocks hide each other's waits in other ways than a few that feed a matrix unit do.
// These are fitted on an H200 to the kernels of benchmarks/fields and others like them.
SmRates without_dots(SmRates rates) {
  rates.memory_bytes_per_cycle *= 19.4 / kSm.memory_bytes_per_cycle;
  rates.cache_bytes_per_cycle *= 51.8 / kSm.cache_bytes_per_cycle;
  rates.issue_cycles *= 0.824 / kSm.issue_cycles;
  rates.special_cycles *= 4.29 / kSm.special_cycles;
  rates.norm_of_warps = 4.31;
  rates.norm_of_blocks = 2.19;
  rates.norm_of_memory = 2.66;
  rates.pass_cycles = 0.629;
  rates.spill_moves = 11.2;
  rates.block_cycles = 360;
  rates.warp_start_cycles = 32.8;
  rates.start_cycles = 69;
  rates.cluster_start_cycles = 375;
  rates.op_cycles = 4.69;
  rates.step_cycles = 150;
  rates.load_cycles = 370;
  rates.awaited_bytes_per_cycle = 46.6;
  rates.request_cycles = 1.55;
  rates.exchange_cycles = 2290;
  return rates;
}

}  // namespace

SmRates rates_of(const Target& target, bool has_dots) {
  return has_dots ? rates_with_dots(target) : without_dots(rates_with_dots(target));
}

}  // namespace tile
