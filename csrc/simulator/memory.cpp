#include "csrc/simulator/memory.h"

#include <algorithm>
#include <cstdlib>

#include "codegen/support/numbers.h"
#include "csrc/simulator/fault.h"

namespace tile::sim {
namespace {

// Says where an access lies with respect to the nearest tensor.
std::string locate(uintptr_t address, std::span<const MemoryRange> ranges) {
  if (ranges.empty()) return cat("address ", address);
  const auto offset = [&](const MemoryRange& range) {
    return static_cast<int64_t>(address - range.start);
  };
  const auto nearest = std::ranges::min_element(ranges, {}, [&](const MemoryRange& range) {
    const auto size = static_cast<int64_t>(range.bytes);
    return std::max(-offset(range), offset(range) - size);
  });
  return cat("offset ", offset(*nearest), " of tensor ", nearest - ranges.begin(), " (",
             nearest->bytes, " bytes)");
}

}  // namespace

void GlobalMemory::check(const void* at, size_t bytes, size_t alignment, const char* verb) const {
  const auto address = reinterpret_cast<uintptr_t>(at);
  const auto holds = [&](const MemoryRange& range) {
    return bytes <= range.bytes && address - range.start <= range.bytes - bytes;
  };
  if (!ranges_.empty() && std::ranges::none_of(ranges_, holds)) {
    throw SimulatorFault(
        cat(verb, " ", bytes, " bytes out of bounds, at ", locate(address, ranges_)),
        /*leaves_tensors=*/true);
  }
  if ((address & (alignment - 1)) != 0) {
    fault(verb, " ", bytes, " misaligned bytes at ", locate(address, ranges_));
  }
}

SharedMemory::SharedMemory(int64_t bytes, int threads)
    : bytes_(bytes),
      storage_(bytes + kFirstAddress, std::byte{kPoison}),
      start_(storage_.data() + -reinterpret_cast<uintptr_t>(storage_.data()) % kFirstAddress),
      last_stores_(ceil_div(bytes, kGrain)),
      epochs_(threads + 1, 1) {}

int64_t SharedMemory::offset_of(const void* pointer) const {
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(pointer) -
                              reinterpret_cast<uintptr_t>(start_));
}

bool SharedMemory::contains(const void* pointer) const {
  return offset_of(pointer) >= 0 && offset_of(pointer) < bytes_;
}

void SharedMemory::check(int64_t offset, int64_t bytes, int64_t alignment, const char* verb) const {
  if (offset < 0 || offset > bytes_ - bytes) {
    fault(verb, " ", bytes, " bytes out of bounds, at offset ", offset, " of shared memory (",
          bytes_, " bytes)");
  }
  if ((offset & (alignment - 1)) != 0) {
    fault(verb, " shared memory at offset ", offset, ", which is misaligned: it needs ", alignment);
  }
}

void SharedMemory::note_store(int64_t offset, int64_t bytes, int thread) {
  for (int64_t i = offset / kGrain; i * kGrain < offset + bytes; ++i) {
    last_stores_[i] = {thread, epochs_[thread]};
  }
}

void SharedMemory::note_load(int64_t offset, int64_t bytes, int thread) {
  const Access load{thread, epochs_[thread]};
  for (int64_t i = offset / kChunk; i * kChunk < offset + bytes; ++i) {
    const auto found = loads_.find(i);
    if (found != loads_.end() && (found->second.empty() || found->second.back() != load))
      found->second.push_back(load);
  }
}

void SharedMemory::start_tma_load(int64_t offset, int64_t bytes) {
  for (int64_t i = offset / kChunk; i * kChunk < offset + bytes; ++i) {
    std::vector<Access>& loads = loads_[i];
    for (const Access& load : loads) {
      if (!is_unfenced(load)) continue;
      fault("starts a TMA load that writes shared offset ", i * kChunk, ", which thread ",
            load.thread, " has read with no async_proxy_fence since");
    }
    loads.clear();
  }
  std::fill_n(at(offset), bytes, std::byte{kPoison});
  std::fill_n(last_stores_.begin() + offset / kGrain, bytes / kGrain, Access{});
}

void SharedMemory::note_arrived_copy(int64_t offset, int64_t bytes) {
  note_store(offset, bytes, anyone());
}

void SharedMemory::fence(int thread) {
  ++epochs_[thread];
  ++epochs_[anyone()];
}

void SharedMemory::check_fenced(int64_t offset, int64_t bytes, const char* reader) const {
  for (int64_t i = offset / kGrain; i * kGrain < offset + bytes; ++i) {
    const Access& store = last_stores_[i];
    if (!is_unfenced(store)) continue;
    fault("starts ", reader, " that reads shared offset ", i * kGrain, ", which ",
          store.thread == anyone() ? "a copy" : cat("thread ", store.thread),
          " has written with no async_proxy_fence since");
  }
}

}  // namespace tile::sim
