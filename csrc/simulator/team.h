#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "csrc/simulator/scheduler.h"

namespace tile::sim {

// Adjacent threads that run some instructions together: a warp or a warpgroup. Those that have
// exited no longer count.
class Team {
 public:
  Team(Scheduler& scheduler, int first, int size);

  int first() const { return first_; }
  int alive() const { return alive_; }
  int rank() const { return scheduler_.current() - first_; }

  // Waits for the whole team. One member then runs `action`, which may sleep, before any goes on.
  template <class Action>
  void meet(const Reason& instruction, Action action) {
    if (!arrive(instruction)) return;
    action();
    release();
  }
  void meet(const Reason& instruction) {
    meet(instruction, [] {});
  }

  // Meets, and one member runs `action` on the values of all.
  template <class Action>
  void gather(const Reason& instruction, uint64_t value, Action action) {
    sent_[rank()] = value;
    meet(instruction, [&] { action(sent_); });
  }

  // Meets, and gives each member's value until the next meeting. An exited member's is all ones.
  const std::vector<uint64_t>& exchange(const Reason& instruction, uint64_t value);

  // The current thread is about to exit.
  void leave();

 private:
  bool arrive(const Reason& instruction);
  void release();

  Scheduler& scheduler_;
  int first_;
  int alive_;
  std::vector<int> arrived_;
  Reason instruction_;
  uint64_t round_ = 0;
  std::vector<uint64_t> sent_;
  std::vector<uint64_t> received_;
};

// A block's threads as teams of one size.
class Teams {
 public:
  Teams(Scheduler& scheduler, int size);

  int count() const { return static_cast<int>(teams_.size()); }
  int index() const { return scheduler_.current() / size_; }
  Team& current() { return teams_[index()]; }

 private:
  Scheduler& scheduler_;
  int size_;
  std::vector<Team> teams_;
};

// bar.sync and bar.arrive, which count whole warps.
class NamedBarriers {
 public:
  // `on_release` runs whenever a barrier lets its threads go.
  NamedBarriers(Scheduler& scheduler, Teams& warps, std::function<void()> on_release)
      : scheduler_(scheduler), warps_(warps), on_release_(std::move(on_release)) {}

  void arrive(int id, int threads, bool waits);

 private:
  struct Barrier {
    int threads = 0;
    std::vector<int> arrived;  // The first thread of each warp.
    std::vector<int> waiting;
  };

  Scheduler& scheduler_;
  Teams& warps_;
  std::function<void()> on_release_;
  std::array<Barrier, 16> barriers_;
};

}  // namespace tile::sim
