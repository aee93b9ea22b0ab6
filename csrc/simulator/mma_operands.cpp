#include "csrc/simulator/mma_operands.h"

#include <array>
#include <cstring>

#include "csrc/simulator/fault.h"
#include "csrc/simulator/float16.h"
#include "csrc/simulator/memory.h"

namespace tile::sim {
namespace {

constexpr uint64_t kFieldMask = 0x3FFF;
constexpr uint64_t kKnownBits = kFieldMask | kFieldMask << 16 | kFieldMask << 32 | 3ULL << 62;
constexpr std::array<int64_t, 4> kSwizzleOfMode = {0, 128, 64, 32};

int64_t bytes_field(uint64_t descriptor, int shift) {
  return static_cast<int64_t>(descriptor >> shift & kFieldMask) << 4;
}

}  // namespace

float read_element(MmaInput input, const std::byte* at) {
  if (input == MmaInput::TF32) {
    uint32_t bits = 0;
    std::memcpy(&bits, at, sizeof bits);
    return std::bit_cast<float>(bits & ~0x1FFFU);
  }
  uint16_t bits = 0;
  std::memcpy(&bits, at, sizeof bits);
  return input == MmaInput::F16 ? widen_f16(bits) : widen_bf16(bits);
}

SharedOperand::SharedOperand(uint64_t descriptor, MmaInput input, bool is_mn_major, int extent)
    : input_(input),
      is_mn_major_(is_mn_major),
      extent_(extent),
      start_(bytes_field(descriptor, 0)),
      leading_bytes_(bytes_field(descriptor, 16)),
      stride_bytes_(bytes_field(descriptor, 32)),
      swizzle_bytes_(kSwizzleOfMode[descriptor >> 62]) {
  if ((descriptor & ~kKnownBits) != 0) {
    fault("gives wgmma a descriptor with a base offset or a reserved bit");
  }
}

// An operand is built of atoms: 8 rows, each as wide as the swizzle (16 bytes with none). A row
// runs along K if the operand is K-major, and along M or N if not.
int64_t SharedOperand::address_of(int64_t mn, int64_t k) const {
  const int64_t width = swizzle_bytes_ == 0 ? 16 : swizzle_bytes_;
  const int64_t row = is_mn_major_ ? k : mn;
  const int64_t byte = (is_mn_major_ ? mn : k) * element_bytes(input_);
  const bool trade_offsets = is_mn_major_ && swizzle_bytes_ == 0;
  const int64_t to_next_rows = trade_offsets ? leading_bytes_ : stride_bytes_;
  const int64_t to_next_columns = trade_offsets ? stride_bytes_ : leading_bytes_;
  return swizzled(start_ + row / 8 * to_next_rows + row % 8 * width +
                      byte / width * to_next_columns + byte % width,
                  swizzle_bytes_);
}

}  // namespace tile::sim
