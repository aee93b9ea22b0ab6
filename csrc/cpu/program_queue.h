#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

namespace tile {

// Deals out a grid's programs. Each worker starts on a run of its own, so that it meets the same
// data from one launch to the next, and then helps with the others' runs.
class ProgramQueue {
 public:
  ProgramQueue(int64_t programs, int64_t workers)
      : runs_(workers), batch_(std::max<int64_t>(1, programs / (workers * kBatchesPerRun))) {
    for (int64_t i = 0, begin = 0; i < workers; ++i) {
      runs_[i].next.store(begin, std::memory_order_relaxed);
      runs_[i].end = begin += programs / workers + (i < programs % workers ? 1 : 0);
    }
  }

  // Calls `work(begin, end)` until no program is left.
  template <class Work>
  void drain(size_t worker, const Work& work) {
    for (size_t i = 0; i < runs_.size(); ++i) {
      Run& run = runs_[(worker + i) % runs_.size()];
      while (run.next.load(std::memory_order_relaxed) < run.end) {
        const int64_t begin = run.next.fetch_add(batch_, std::memory_order_relaxed);
        if (begin < run.end) work(begin, std::min(begin + batch_, run.end));
      }
    }
  }

 private:
  static constexpr int64_t kBatchesPerRun = 16;

  struct alignas(64) Run {  // A cache line each.
    std::atomic<int64_t> next;
    int64_t end = 0;
  };

  std::vector<Run> runs_;
  int64_t batch_;
};

}  // namespace tile
