#pragma once

#include <map>
#include <utility>
#include <vector>

#include "csrc/simulator/fault.h"
#include "csrc/simulator/scheduler.h"

namespace tile::sim {

// barrier.cluster. The device excuses threads that have exited; this does not.
class ClusterBarrier {
 public:
  explicit ClusterBarrier(int64_t threads) : threads_(threads) {}

  void arrive(Scheduler& block) {
    if (!arrivals_.emplace(Thread(&block, block.current()), phase_).second) {
      fault("arrives at the cluster's barrier twice without waiting");
    }
    if (++count_ < threads_) return;
    count_ = 0;
    ++phase_;
    for (const auto& [scheduler, thread] : std::exchange(waiting_, {})) scheduler->wake(thread);
  }

  void wait(Scheduler& block) {
    const Thread thread(&block, block.current());
    const auto arrival = arrivals_.find(thread);
    if (arrival == arrivals_.end()) fault("waits at the cluster's barrier without arriving");
    const bool is_over = arrival->second < phase_;
    arrivals_.erase(arrival);
    if (is_over) return;
    waiting_.push_back(thread);
    block.sleep({"the cluster's barrier"});
  }

 private:
  using Thread = std::pair<Scheduler*, int>;

  int64_t threads_;
  int64_t count_ = 0;
  int64_t phase_ = 0;
  std::map<Thread, int64_t> arrivals_;  // With the phase of each, until the thread waits.
  std::vector<Thread> waiting_;
};

}  // namespace tile::sim
