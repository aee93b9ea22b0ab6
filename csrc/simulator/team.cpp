#include "csrc/simulator/team.h"

#include <algorithm>

#include "csrc/simulator/fault.h"

namespace tile::sim {
namespace {

constexpr uint64_t kAbsent = ~uint64_t{0};

}  // namespace

Team::Team(Scheduler& scheduler, int first, int size)
    : scheduler_(scheduler),
      first_(first),
      alive_(std::min(size, scheduler.threads() - first)),
      sent_(size, kAbsent) {}

bool Team::arrive(const Reason& instruction) {
  if (arrived_.empty()) instruction_ = instruction;
  if (instruction_ != instruction) {
    fault("diverges: it runs ", instruction.str(), " while thread ", arrived_.front(),
          " waits for it at ", instruction_.str());
  }
  arrived_.push_back(scheduler_.current());
  const uint64_t round = round_;
  if (std::ssize(arrived_) < alive_) scheduler_.sleep(instruction);
  return round == round_;
}

void Team::release() {
  for (const int thread : arrived_) {
    if (thread != scheduler_.current()) scheduler_.wake(thread);
  }
  arrived_.clear();
  ++round_;
}

const std::vector<uint64_t>& Team::exchange(const Reason& instruction, uint64_t value) {
  gather(instruction, value, [&](const std::vector<uint64_t>& values) { received_ = values; });
  return received_;
}

void Team::leave() {
  sent_[rank()] = kAbsent;
  --alive_;
  if (alive_ > 0 && std::ssize(arrived_) == alive_) scheduler_.wake(arrived_.back());
}

Teams::Teams(Scheduler& scheduler, int size) : scheduler_(scheduler), size_(size) {
  for (int first = 0; first < scheduler.threads(); first += size) {
    teams_.emplace_back(scheduler, first, size);
  }
}

void NamedBarriers::arrive(int id, int threads, bool waits) {
  const Reason instruction{waits ? "sync_threads(#, #)" : "arrive_threads(#, #)", id, threads};
  const int warp_size = scheduler_.warp_size();
  if (id < 0 || id >= std::ssize(barriers_) || threads <= 0 || threads % warp_size != 0) {
    fault("runs ", instruction.str(), ", which takes an id below 16 and a count of whole warps");
  }
  Barrier& barrier = barriers_[id];
  Team& warp = warps_.current();
  warp.meet(instruction, [&] {
    if (barrier.arrived.empty()) barrier.threads = threads;
    if (barrier.threads != threads) {
      fault("runs ", instruction.str(), " while that barrier waits for ", barrier.threads);
    }
    if (std::ranges::count(barrier.arrived, warp.first()) > 0) {
      fault("runs ", instruction.str(), " while its warp has already arrived there");
    }
    barrier.arrived.push_back(warp.first());
    if (std::ssize(barrier.arrived) * warp_size < threads) {
      if (!waits) return;
      barrier.waiting.push_back(scheduler_.current());
      scheduler_.sleep(instruction);
      return;
    }
    for (const int thread : barrier.waiting) scheduler_.wake(thread);
    barrier = {};
    on_release_();
    scheduler_.yield();  // Or the last warp to arrive would always be the first to leave.
  });
}

}  // namespace tile::sim
