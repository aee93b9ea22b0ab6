#include "csrc/simulator/mbarrier.h"

#include <cstring>

#include "csrc/simulator/fault.h"

namespace tile::sim {
namespace {

// What a live barrier holds in shared memory, so that a store over it shows.
constexpr uint64_t kMark = 0xFFFFFFBA'FFFFFFBA;
constexpr int64_t kCountLimit = 1 << 20;

}  // namespace

void Mbarriers::init(int64_t offset, int arrivals) {
  shared_.check(offset, sizeof kMark, sizeof kMark, "initialises an mbarrier in");
  if (arrivals < 1 || arrivals >= kCountLimit) {
    fault("initialises an mbarrier for ", arrivals, " arrivals");
  }
  Barrier& barrier = barriers_[offset];
  if (!barrier.waiting.empty()) fault("initialises an mbarrier at which another thread waits");
  barrier = {.arrivals = arrivals, .missing_arrivals = arrivals, .waiting = {}};
  std::memcpy(shared_.at(offset), &kMark, sizeof kMark);
}

Mbarriers::Barrier& Mbarriers::find(int64_t offset) {
  const auto found = barriers_.find(offset);
  if (found == barriers_.end()) fault("uses an uninitialised mbarrier at shared offset ", offset);
  if (std::memcmp(shared_.at(offset), &kMark, sizeof kMark) != 0) {
    fault("uses an overwritten mbarrier at shared offset ", offset);
  }
  return found->second;
}

void Mbarriers::wait(int64_t offset, int parity) {
  if (parity != 0 && parity != 1) fault("waits for parity ", parity, " of an mbarrier");
  Barrier& barrier = find(offset);
  // A thread that sleeps through two phases misses both, as on the device.
  while (barrier.parity == parity) {
    barrier.waiting.push_back(scheduler_.current());
    scheduler_.sleep({"the mbarrier at shared offset #, for parity #", offset, parity});
  }
}

void Mbarriers::arrive(int64_t offset, int64_t expected_bytes) {
  Barrier& barrier = find(offset);
  if (barrier.missing_arrivals == 0) {
    fault("arrives once too often at the mbarrier at shared offset ", offset);
  }
  barrier.missing_bytes += expected_bytes;
  if (expected_bytes < 0 || barrier.missing_bytes >= kCountLimit) {
    fault("makes an mbarrier expect ", expected_bytes, " bytes");
  }
  --barrier.missing_arrivals;
  end_phase_if_complete(barrier);
}

void Mbarriers::receive(int64_t offset, int64_t bytes) {
  Barrier& barrier = find(offset);
  barrier.missing_bytes -= bytes;
  end_phase_if_complete(barrier);
}

void Mbarriers::end_phase_if_complete(Barrier& barrier) {
  if (barrier.missing_arrivals != 0 || barrier.missing_bytes != 0) return;
  barrier.missing_arrivals = barrier.arrivals;
  barrier.parity ^= 1;
  for (const int thread : barrier.waiting) scheduler_.wake(thread);
  barrier.waiting.clear();
}

}  // namespace tile::sim
