#include "csrc/cuda/driver.h"

#include <algorithm>
#include <bit>

#include "codegen/support/error.h"

namespace tile {
namespace {

constexpr size_t kMaxRank = 5;
constexpr int64_t kAlignment = 16;
constexpr int kNoInterleave = 0;
constexpr int kPromote256Bytes = 3;
constexpr int kFillWithZero = 0;

// A copy only moves bits, so the unsigned type of each width serves for all that are never added.
int element_type(DType dtype) {
  if (dtype == DType::F32) return 7;
  switch (bytes_of(dtype)) {
    case 1: return 0;
    case 2: return 1;
    case 4: return 2;
    default: return 4;
  }
}

int swizzle_mode(int bytes) {
  return bytes == 0 ? 0 : std::countr_zero(static_cast<unsigned>(bytes / 16));
}

}  // namespace

void encode_tensor_map(const Driver& driver, int driver_version, const TensorMapSpec& spec,
                       int64_t address, std::span<const Scalar> slots, TensorMap& map) {
  const size_t rank = spec.sizes.size();
  TILE_CHECK(rank >= 1 && rank <= kMaxRank, "a tensor map of rank ", rank);
  const uint64_t element_bytes = bytes_of(spec.dtype);
  std::array<uint64_t, kMaxRank> sizes{};
  std::array<uint64_t, kMaxRank> strides{};
  std::array<uint32_t, kMaxRank> box{};
  std::array<uint32_t, kMaxRank> steps{};
  uint64_t reached_bytes = element_bytes;
  for (size_t i = 0; i < rank; ++i) {
    sizes[i] = std::max<int64_t>(slots[spec.sizes[i]].as_int(), 1);
    box[i] = static_cast<uint32_t>(spec.box[i]);
    steps[i] = 1;
    const uint64_t stride = element_bytes * (i == 0 ? 1 : slots[spec.strides[i - 1]].as_int());
    // The driver checks even a stride that is never taken.
    if (i > 0) strides[i - 1] = sizes[i] == 1 ? kAlignment : stride;
    reached_bytes += (sizes[i] - 1) * stride;
  }
  // An empty tensor has no address, and its map is never used.
  void* base = std::bit_cast<void*>(address == 0 ? kAlignment : address);
  driver.check(driver.cuTensorMapEncodeTiled(
                   &map, element_type(spec.dtype), static_cast<uint32_t>(rank), base, sizes.data(),
                   strides.data(), box.data(), steps.data(), kNoInterleave,
                   swizzle_mode(spec.swizzle_bytes), kPromote256Bytes, kFillWithZero),
               "encode a tensor map");
  // Drivers up to 13.1 set this bit for small tensors too; NVIDIA's own libraries clear it.
  if (driver_version <= 13010 && reached_bytes < uint64_t{128} * 1024) {
    map.words[1] &= ~(uint64_t{1} << 21);
  }
}

}  // namespace tile
