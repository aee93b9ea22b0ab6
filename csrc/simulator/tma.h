#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "csrc/simulator/mbarrier.h"
#include "csrc/simulator/memory.h"
#include "csrc/simulator/scheduler.h"
#include "csrc/simulator/tensor_map.h"

namespace tile::sim {

// One box, between a tensor and shared memory.
struct BoxCopy {
  TensorMap map;
  Coordinates origin{};
  int64_t shared_offset = 0;
  int64_t barrier = 0;  // Of a load.
  int64_t group = 0;    // Of a store.
  bool adds = false;
};

// A block's TMA copies. A load poisons its destination, and lands only when no thread can run. A
// store reads its source at the wait that covers it.
class TmaCopies {
 public:
  TmaCopies(Scheduler& scheduler, const GlobalMemory& global, SharedMemory& shared,
            Mbarriers& barriers);

  // It takes offsets, since another block of the cluster may start it.
  void load(int64_t to, const void* map, int64_t barrier, std::span<const int> origin);
  void store(const void* from, const void* map, std::span<const int> origin, bool adds);
  void commit();
  void wait(int leave);

  // Lands one load whose barrier a thread waits at. False if there is none.
  bool finish_a_load();

  void check_thread_exit() const;
  void check_block_exit() const;

 private:
  struct Stores {
    std::vector<BoxCopy> pending;
    int64_t committed = 0;
  };

  BoxCopy describe(int64_t shared_offset, const void* map, std::span<const int> origin) const;
  void transfer(const BoxCopy& copy, bool is_load);

  Scheduler& scheduler_;
  const GlobalMemory& global_;
  SharedMemory& shared_;
  Mbarriers& barriers_;
  std::vector<BoxCopy> loads_;
  std::vector<Stores> stores_;  // For each thread.
};

}  // namespace tile::sim
