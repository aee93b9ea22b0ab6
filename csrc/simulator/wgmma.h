#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "csrc/simulator/memory.h"
#include "csrc/simulator/shim/tile_machine.h"
#include "csrc/simulator/team.h"

namespace tile::sim {

// One warpgroup's wgmmas. Issuing one poisons its accumulator; it reads its operands and runs at
// the wait that covers it, once no other thread can run.
//
// Registers are arrays on the threads' stacks. All threads run the same code, so an array is named
// by its depth below the top of the stack.
class WgmmaQueue {
 public:
  WgmmaQueue(Scheduler& scheduler, Team& warpgroup, SharedMemory& shared);

  void fence();
  void issue(const WgmmaCall& call);
  void commit();
  void wait(int leave);
  void check_thread_exit() const;

 private:
  struct Instruction {
    MmaInput input;
    int n;
    bool transpose_a;
    bool transpose_b;
    bool accumulate;
    int64_t d_depth;
    int64_t a_depth;  // 0 if A is in shared memory.
    uint64_t a;
    uint64_t b;
    int64_t group;

    int64_t d_bytes() const { return int64_t{n} * 2; }
    bool operator==(const Instruction&) const = default;
  };
  struct Pending {
    Instruction instruction;
    std::shared_ptr<std::vector<float>> sums;  // 64 x N, shared along a chain.
    bool starts_chain;
  };
  struct Member {
    size_t issued = 0;  // Of the pending instructions.
    int64_t committed = 0;
    std::vector<std::byte> stack_at_fence;
  };

  std::byte* registers(int rank, int64_t depth) const;
  int64_t depth_of_registers(const void* start, int64_t bytes) const;
  void enqueue(const Instruction& instruction);
  void check_operand(uint64_t descriptor, MmaInput input, bool is_mn_major, int extent) const;
  void check_fenced(int64_t depth, int64_t bytes, const char* what) const;
  void take_accumulator(const Pending& pending);
  void read_operand(uint64_t descriptor, MmaInput input, bool is_mn_major, int extent, float* to);
  void read_a_registers(const Instruction& instruction, float* to) const;
  void return_accumulator(const Pending& pending);
  void finish_oldest();

  Scheduler& scheduler_;
  Team& warpgroup_;
  SharedMemory& shared_;
  std::vector<Member> members_;
  std::deque<Pending> pending_;
};

}  // namespace tile::sim
