#pragma once

#include <array>
#include <cstddef>
#include <memory_resource>

namespace tile {

// Backs the std::pmr containers of one call. Only an unusually large call reaches the heap.
class StackMemory : public std::pmr::monotonic_buffer_resource {
 public:
  StackMemory() : monotonic_buffer_resource(bytes_.data(), kBytes) {}

 private:
  static constexpr size_t kBytes = 8192;
  std::array<std::byte, kBytes> bytes_;
};

}  // namespace tile
