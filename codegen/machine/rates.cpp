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

}  // namespace

const SmRates& rates_of(const Target& target) {
  if (target.dialect == Dialect::Hip) return kAmd;
  if (target.shared_bytes > 200 << 10) return kSm;
  return target.shared_bytes > 128 << 10 ? kAmpere : kSmallNvidia;
}

}  // namespace tile
