// The rates and latencies that the cost models reckon with. Only their ratios decide anything.
#pragma once

#include "codegen/machine/target.h"

namespace tile {

// One SM. These are an H100's, as `python -m benchmarks.gpu_model` fits them.
struct SmRates {
  double cycles_per_second = 1.7e9;
  double memory_bytes_per_cycle = 12.5;
  double cache_bytes_per_cycle = 57;
  double cache_bytes = 200e3;  // Its share of what stays in L2.
  double cuda_cores = 128;
  double warp_units = 4;
  // Multiply-adds, times the bytes of an operand's element.
  double wgmma_bytes_per_cycle = 4096;
  double warp_unit_bytes_per_cycle = 2300;
  double latency_cycles = 900;
  double launch_cycles = 3400;
  double cluster_cycles = 1000;  // To combine the parts of a split loop.

  // ---- For the price of a schedule ----
  // The norms in which times add up that overlap: the higher, the better they hide each other.
  double norm_of_warps = 4.65;
  double norm_of_blocks = 3.06;
  double norm_of_memory = 2.81;
  double issue_cycles = 1.73;        // For which an instruction holds a scheduler,
  double instruction_cycles = 1.31;  // and its own warp.
  double special_cycles = 5.84;
  double pass_cycles = 1.17;    // Through shared memory or L1.
  double copy_cycles = 10.2;    // Of a producer's instruction.
  double hidden_share = 0.807;  // Of a warp's arithmetic, behind its own running dots.
  double spill_moves = 34;      // In each run of a stretch, for each register that is lacking.
  double block_cycles = 800;    // To start a block and fill its pipeline.
  double warp_start_cycles = 100;
  // Between the starts of blocks that share an SM, and more if they belong to clusters.
  double start_cycles = 1;
  double cluster_start_cycles = 1;
  double op_cycles = 9.4;
  double step_cycles = 120;  // Of a trip that does nothing.
  double load_cycles = 930;
  double awaited_bytes_per_cycle = 9.16;  // Of a load that a warp waits for, beyond that.
  double fill_cycles = 220;               // From the release of a slot until it is full again.
  double fill_bytes_per_cycle = 30;       // Beyond that, of one slot.
  double request_cycles = 2.06;           // To L2, for any part of a line.
  double dot_start_cycles = 15.6;
  double dot_wait_cycles = 41;
  double barrier_cycles = 56;
  double shuffle_cycles = 13.6;
  double exchange_cycles = 5600;  // Between the blocks of a cluster.
  double exchange_bytes_per_cycle = 38;
};
inline constexpr SmRates kSm;

// Those of the nearest card that rates.cpp has.
SmRates rates_of(const Target& target, bool has_dots = true);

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
