#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "csrc/executable.h"

namespace tile::sim {

// The memory of a launch's tensors.
class GlobalMemory {
 public:
  explicit GlobalMemory(std::span<const MemoryRange> ranges) : ranges_(ranges) {}

  // `verb` is "reads" or "writes".
  void check(const void* at, size_t bytes, size_t alignment, const char* verb) const;

 private:
  std::span<const MemoryRange> ranges_;
};

// A block's shared memory, which starts poisoned. Offsets count from its start.
class SharedMemory {
 public:
  // The device keeps the first KiB of the shared address space for itself.
  static constexpr int64_t kFirstAddress = 1024;
  // A NaN in every float format but the FNUZ ones, where it is the least value.
  static constexpr int kPoison = 0xFF;

  SharedMemory(int64_t bytes, int threads);

  int64_t bytes() const { return bytes_; }
  std::byte* at(int64_t offset) { return start_ + offset; }
  int64_t offset_of(const void* pointer) const;
  bool contains(const void* pointer) const;

  // `verb` says what is done, such as "reads".
  void check(int64_t offset, int64_t bytes, int64_t alignment, const char* verb) const;

  // The async proxy (wgmma and TMA stores) sees a thread's stores only after that thread's fence.
  void note_store(int64_t offset, int64_t bytes, int thread);
  // It sees a copy that arrived at an mbarrier after the fence of a thread that waited there.
  void note_arrived_copy(int64_t offset, int64_t bytes);
  void check_fenced(int64_t offset, int64_t bytes, const char* reader) const;
  // Likewise a TMA load may overtake a thread's loads of what the last one brought.
  void note_load(int64_t offset, int64_t bytes, int thread);
  void start_tma_load(int64_t offset, int64_t bytes);
  bool has_tma_loads() const { return !loads_.empty(); }
  void fence(int thread);

 private:
  struct Access {
    int thread = 0;
    uint32_t epoch = 0;  // 0 if there has been none.

    bool operator==(const Access&) const = default;
  };
  static constexpr int64_t kGrain = 2;   // Bytes that share one record.
  static constexpr int64_t kChunk = 16;  // The same for loads.

  // Stands for the thread of an arrived copy. Any fence starts a new epoch of it.
  int anyone() const { return static_cast<int>(epochs_.size()) - 1; }
  bool is_unfenced(const Access& access) const { return access.epoch == epochs_[access.thread]; }

  int64_t bytes_;
  std::vector<std::byte> storage_;
  std::byte* start_;
  std::vector<Access> last_stores_;
  std::vector<uint32_t> epochs_;  // For each thread, 1 more than its count of fences.
  // For each chunk that a TMA load has written, the loads of it since.
  std::unordered_map<int64_t, std::vector<Access>> loads_;
};

// Where the 16 bytes at a shared address go under a swizzle of 32, 64 or 128 bytes, or of 0.
constexpr int64_t swizzled(int64_t address, int64_t swizzle_bytes) {
  return swizzle_bytes == 0 ? address : address ^ ((address >> 3) & (swizzle_bytes - 16));
}

}  // namespace tile::sim
