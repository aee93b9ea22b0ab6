// The rates and latencies that the cost models reckon with. Only their ratios decide anything.
#pragma once

namespace tile {

// One SM of an H100, which stands for every GPU's.
struct SmRates {
  double cycles_per_second = 1.7e9;
  double memory_bytes_per_cycle = 14;
  double cache_bytes_per_cycle = 48;
  double shared_bytes_per_cycle = 128;
  double cache_bytes = 200e3;  // Its share of what stays in L2.
  double cuda_cores = 128;
  double warp_units = 4;
  // Multiply-adds, times the bytes of an operand's element.
  double wgmma_bytes_per_cycle = 4096;
  double warp_unit_bytes_per_cycle = 2048;
  double latency_cycles = 900;
  double launch_cycles = 3400;
  double cluster_cycles = 1000;  // To combine the parts of a split loop.
  double program_cycles = 1500;  // To fill the pipeline of a dot, and to drain it.
  double step_cycles = 60;
  double fill_cycles = 3000;  // From the release of a slot until it is full again, on an H200.
};
inline constexpr SmRates kSm;

// One core of a recent server.
struct CoreRates {
  double cycles_per_second = 3e9;
  double memory_bytes_per_cycle = 4;
  double cache_bytes_per_cycle = 16;
  double run_start_bytes = 96;  // The cost of a jump to another place in memory.
  double first_cache_bytes = 32768;
  double program_cycles = 60;
  double step_cycles = 3;
};
inline constexpr CoreRates kCore;

// Round figures for one core of a recent TPU.
struct TpuRates {
  double bytes_per_second = 1e12;
  double products_per_second = 1e14;
  double elements_per_second = 2e12;
  double program_seconds = 4e-7;
  double trip_seconds = 1e-8;
};
inline constexpr TpuRates kTpu;

}  // namespace tile
