#include "csrc/simulator/async_copy.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "codegen/support/numbers.h"
#include "csrc/simulator/fault.h"

namespace tile::sim {
namespace {

constexpr int64_t kGrainBytes = 4;

}  // namespace

AsyncCopies::Queue& AsyncCopies::queue() {
  if (!is_used()) {
    queues_.resize(scheduler_.threads());
    grains_.resize(ceil_div(shared_.bytes(), kGrainBytes));
  }
  return queues_[scheduler_.current()];
}

void AsyncCopies::mark(const Copy& copy, bool is_pending) {
  std::fill_n(grains_.begin() + copy.to / kGrainBytes, copy.bytes / kGrainBytes,
              Grain{scheduler_.current(), is_pending, clock_});
}

void AsyncCopies::start(int64_t to, const void* from, int bytes, bool is_live) {
  shared_.check(to, bytes, bytes, "copies into");
  if (is_live) global_.check(from, bytes, bytes, "copies");
  if (reinterpret_cast<uintptr_t>(from) % bytes != 0) {
    fault("gives a misaligned address to a copy that is not live");
  }
  check_access(to, bytes, true);
  Queue& mine = queue();
  mark(mine.pending.emplace_back(Copy{to, is_live ? from : nullptr, bytes, mine.committed}), true);
  std::memset(shared_.at(to), SharedMemory::kPoison, bytes);
}

void AsyncCopies::commit() { ++queue().committed; }

void AsyncCopies::land(const Copy& copy) {
  if (copy.from != nullptr) {
    std::memcpy(shared_.at(copy.to), copy.from, copy.bytes);
  } else {
    std::memset(shared_.at(copy.to), 0, copy.bytes);
  }
}

void AsyncCopies::wait(int leave) {
  Queue& mine = queue();
  for (; !mine.pending.empty(); mine.pending.pop_front()) {
    const Copy& copy = mine.pending.front();
    if (copy.group >= mine.committed - leave) return;
    land(copy);
    shared_.note_store(copy.to, copy.bytes, scheduler_.current());
    mark(copy, false);
  }
}

void AsyncCopies::arrive(int64_t barrier) {
  barriers_.check(barrier);
  arrivals_.push_back({barrier, std::exchange(queue().pending, {})});
}

bool AsyncCopies::finish_arrivals() {
  const auto awaited = std::ranges::find_if(
      arrivals_, [&](const Arrival& arrival) { return barriers_.is_awaited(arrival.barrier); });
  if (awaited == arrivals_.end()) return false;
  const int64_t barrier = awaited->barrier;
  const auto is_due = [&](const Arrival& arrival) { return arrival.barrier == barrier; };
  for (const Arrival& arrival : arrivals_) {
    if (!is_due(arrival)) continue;
    for (const Copy& copy : arrival.copies) {
      land(copy);
      shared_.note_arrived_copy(copy.to, copy.bytes);
      std::fill_n(grains_.begin() + copy.to / kGrainBytes, copy.bytes / kGrainBytes, Grain{});
    }
    barriers_.arrive(barrier, 0);
  }
  std::erase_if(arrivals_, is_due);
  return true;
}

void AsyncCopies::note_warp_sync() {
  if (!is_used()) return;
  const int size = scheduler_.warp_size();
  const int first = scheduler_.current() / size * size;
  ++clock_;
  for (int thread = first; thread < std::min(first + size, scheduler_.threads()); ++thread) {
    queues_[thread].last_warp_sync = clock_;
  }
}

void AsyncCopies::check_grains(int64_t offset, int64_t bytes, bool is_write) const {
  const int thread = scheduler_.current();
  for (int64_t i = offset / kGrainBytes; i * kGrainBytes < offset + bytes; ++i) {
    const Grain& grain = grains_[i];
    if (grain.is_pending) {
      if (!is_write) continue;  // It reads the poison.
      fault("writes shared offset ", i * kGrainBytes, " while a copy of thread ", grain.thread,
            " into it is pending");
    }
    if (grain.landed < last_barrier_ || grain.thread == thread) continue;
    const bool is_same_warp =
        grain.thread / scheduler_.warp_size() == thread / scheduler_.warp_size();
    if (is_same_warp && grain.landed < queues_[thread].last_warp_sync) continue;
    fault(is_write ? "writes" : "reads", " shared offset ", i * kGrainBytes,
          " with no barrier since thread ", grain.thread, " waited for its copy into it");
  }
}

void AsyncCopies::check_thread_exit() const {
  if (!is_used()) return;
  for (const Copy& copy : queues_[scheduler_.current()].pending) {
    if (copy.from != nullptr) fault("exits with a copy pending, to shared offset ", copy.to);
  }
}

}  // namespace tile::sim
