#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "csrc/simulator/memory.h"
#include "csrc/simulator/scheduler.h"

namespace tile::sim {

// A block's mbarriers, each named by its offset in shared memory.
class Mbarriers {
 public:
  Mbarriers(Scheduler& scheduler, SharedMemory& shared) : scheduler_(scheduler), shared_(shared) {}

  void init(int64_t offset, int arrivals);
  void wait(int64_t offset, int parity);
  void arrive(int64_t offset, int64_t expected_bytes);
  void receive(int64_t offset, int64_t bytes);
  bool is_awaited(int64_t offset) { return !find(offset).waiting.empty(); }
  void check(int64_t offset) { find(offset); }

 private:
  struct Barrier {
    int arrivals = 0;
    int missing_arrivals = 0;
    int64_t missing_bytes = 0;
    int parity = 0;  // Of the phase that is under way.
    std::vector<int> waiting;
  };

  Barrier& find(int64_t offset);
  void end_phase_if_complete(Barrier& barrier);

  Scheduler& scheduler_;
  SharedMemory& shared_;
  std::map<int64_t, Barrier> barriers_;
};

}  // namespace tile::sim
