// What the passes decided for one kernel, config and machine, as data. It is read from the
// scheduled IR, so the cost model that prices it and `explain`, which prints it, guess nothing.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "codegen/ir/ir.h"
#include "codegen/machine/target.h"

namespace tile {

// What a block does in one run of some ops. Instructions are counted for each warp.
struct Work {
  // Multiply-adds, times the bytes of an operand's element.
  double wgmma = 0;
  double warp_dots = 0;
  double wgmma_starts = 0;  // Of dots.
  double instructions = 0;
  double beside_dots = 0;     // Those of them that are issued while a wgmma runs.
  double specials = 0;        // Those of the special function unit, such as exp2.
  double copies = 0;          // Those with which a producer's threads fill rings.
  double shared_passes = 0;   // Through shared memory or L1, 128 bytes at a time.
  double cache_bytes = 0;     // To and from L2.
  double cache_requests = 0;  // One for each line of 128 bytes, or part of one.

  // What each warp waits for, one after another.
  double ops = 0;  // On tiles, of which each may need the one before.
  double loads = 0;
  double awaited_bytes = 0;  // That those bring.
  double dot_waits = 0;
  double barriers = 0;
  double shuffles = 0;
  double exchanged_bytes = 0;  // From the other blocks of a cluster.
  // The fewest runs by which what is loaded ahead leads its use; 0 if nothing is.
  int64_t lead = 0;
};

struct Schedule {
  enum class Unit : uint8_t { CudaCores, Warps, Warpgroups };
  enum class Route : uint8_t { Registers, Staged, Ring };
  // Between a tensor and the SM.
  enum class Way : uint8_t { Registers, AsyncCopies, Tma };

  struct Dot {
    Location location;
    Unit unit = Unit::CudaCores;
    std::array<Type, 2> operands;
    std::array<Route, 2> routes;
    int64_t columns_of_warp = 0;  // Of the result, that each warp or warpgroup computes.
  };

  struct Access {
    Location location;
    OpKind kind;  // As the user wrote it: a fill is a load.
    std::string tensor;
    Type tile;
    Way way = Way::Registers;
    int64_t width = 0;          // The bytes of one thread's instruction. Not for the TMA.
    int64_t aligned_bytes = 0;  // The most that alignment and masks would allow it.
    int64_t own_bytes = 0;      // Those of the tile that each thread moves.
    bool is_strided = false;    // Its tile has no dimension that is known to be contiguous.
    int64_t stages = 0;         // Of its ring.
    bool streams = false;       // An inner loop fills that, for a dot.
    bool is_early = false;      // It is loaded into registers a trip ahead.
    double runs = 0;
  };

  // A tile in registers that changes threads through shared memory, and not for a dot.
  struct Move {
    Location location;
    Type tile;
  };

  // The ops of the program, or of a loop's or a branch's body, without those nested in them.
  struct Stretch {
    Location location;
    bool is_loop = false;
    double runs = 0;  // In each block, on average.
    Work work;
  };

  std::vector<Dot> dots;
  std::vector<Access> accesses;
  std::vector<Move> moves;
  std::vector<Stretch> stretches;

  int64_t threads = 0;  // That compute.
  int64_t producer_threads = 0;
  int64_t registers = 0;  // That each of the former needs: an estimate.
  int64_t most_registers = 0;
  bool moves_registers = false;  // From the producer to them, after the launch.
  int64_t shared_bytes = 0;
  int64_t blocks_per_sm = 1;
  int64_t cluster = 1;
  bool is_persistent = false;
  int64_t programs = 0;     // The blocks that it has work for,
  int64_t blocks = 0;       // and those that are launched.
  double memory_bytes = 0;  // That the whole grid touches, each counted once.

  bool spills() const { return registers > most_registers; }
};

// Of a function that has been through every pass before `lower_for_gpu`. Its counts are as good as
// the guesses that it had before them.
Schedule read_schedule(const Function& scheduled, const Target& target);

// How many such blocks an SM holds, if each thread is launched with these registers.
int64_t blocks_per_sm(int64_t threads, int64_t registers, int64_t shared_bytes,
                      const Target& target);

}  // namespace tile
