#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "csrc/simulator/mbarrier.h"
#include "csrc/simulator/memory.h"
#include "csrc/simulator/scheduler.h"

namespace tile::sim {

// A block's cp.async copies. One poisons its destination, and lands at the wait that covers it.
// Other threads may read it only after a barrier that follows that wait.
class AsyncCopies {
 public:
  AsyncCopies(Scheduler& scheduler, const GlobalMemory& global, SharedMemory& shared,
              Mbarriers& barriers)
      : scheduler_(scheduler), global_(global), shared_(shared), barriers_(barriers) {}

  // One that is not live reads nothing, and writes zeros.
  void start(int64_t to, const void* from, int bytes, bool is_live);
  void commit();
  void wait(int leave);
  // The thread's copies so far land, and then arrive at the mbarrier, only when no thread can run.
  void arrive(int64_t barrier);
  // Does that for one barrier at which a thread waits. False if there is none.
  bool finish_arrivals();

  bool is_used() const { return !queues_.empty(); }

  void note_barrier() { last_barrier_ = ++clock_; }
  void note_warp_sync();

  // The current thread is about to reach these bytes of shared memory.
  void check_access(int64_t offset, int64_t bytes, bool is_write) const {
    if (is_used()) check_grains(offset, bytes, is_write);
  }
  void check_thread_exit() const;

 private:
  struct Copy {
    int64_t to;
    const void* from;  // Null if it is not live.
    int bytes;
    int64_t group;
  };
  struct Queue {
    std::deque<Copy> pending;
    int64_t committed = 0;
    int64_t last_warp_sync = 0;
  };
  struct Arrival {
    int64_t barrier;
    std::deque<Copy> copies;
  };
  // The latest copy to four bytes of shared memory.
  struct Grain {
    int thread = 0;
    bool is_pending = false;
    int64_t landed = -1;
  };

  Queue& queue();
  void land(const Copy& copy);
  void mark(const Copy& copy, bool is_pending);
  void check_grains(int64_t offset, int64_t bytes, bool is_write) const;

  Scheduler& scheduler_;
  const GlobalMemory& global_;
  SharedMemory& shared_;
  Mbarriers& barriers_;
  std::vector<Arrival> arrivals_;
  // Both are empty until the block's first copy.
  std::vector<Queue> queues_;
  std::vector<Grain> grains_;
  int64_t clock_ = 0;  // Counts barriers of either kind.
  int64_t last_barrier_ = 0;
};

}  // namespace tile::sim
