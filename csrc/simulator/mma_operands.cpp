#include "csrc/simulator/mma_operands.h"

#include <algorithm>
#include <array>
#include <cmath>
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

// The value of each code of an fp8 format. FNUZ has one NaN where -0 would be, and no infinity.
std::array<float, 256> float8_values(int mantissa_bits, bool is_fnuz) {
  const int bias = (64 >> mantissa_bits) - (is_fnuz ? 0 : 1);
  const int one = 1 << mantissa_bits;
  std::array<float, 256> values{};
  for (int code = 0; code < 128; ++code) {
    const int exponent = code / one;
    const auto digits = static_cast<float>(code % one + (exponent > 0 ? one : 0));
    float size = std::ldexp(digits, std::max(exponent, 1) - bias - mantissa_bits);
    if (!is_fnuz && code >= (mantissa_bits == 2 ? 0x7C : 0x7F))
      size = code == 0x7C ? INFINITY : NAN;
    values[code] = size;
    values[128 + code] = is_fnuz && code == 0 ? NAN : -size;
  }
  return values;
}

template <class Bits, class Convert>
void widen_each(const void* from, int count, float* to, Convert convert) {
  for (int i = 0; i < count; ++i) {
    Bits bits{};
    std::memcpy(&bits, static_cast<const std::byte*>(from) + i * sizeof bits, sizeof bits);
    to[i] = convert(bits);
  }
}

template <int MantissaBits, bool IsFnuz>
void widen_float8(const void* from, int count, float* to) {
  static const auto values = float8_values(MantissaBits, IsFnuz);
  widen_each<uint8_t>(from, count, to, [](uint8_t code) { return values[code]; });
}

}  // namespace

std::string_view name_of(MmaInput input) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"f16", "bf16", "tf32", "f32", "i8", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"});
  return kNames.at(static_cast<size_t>(input));
}

void widen(MmaInput input, const void* from, int count, float* to) {
  switch (input) {
    case MmaInput::F16: return widen_each<uint16_t>(from, count, to, widen_f16);
    case MmaInput::BF16: return widen_each<uint16_t>(from, count, to, widen_bf16);
    case MmaInput::TF32:
      return widen_each<uint32_t>(
          from, count, to, [](uint32_t bits) { return std::bit_cast<float>(bits & ~0x1FFFU); });
    case MmaInput::F32: return widen_each<float>(from, count, to, [](float x) { return x; });
    case MmaInput::I8:
      return widen_each<int8_t>(from, count, to, [](int8_t x) { return static_cast<float>(x); });
    case MmaInput::E4M3: return widen_float8<3, false>(from, count, to);
    case MmaInput::E5M2: return widen_float8<2, false>(from, count, to);
    case MmaInput::E4M3FNUZ: return widen_float8<3, true>(from, count, to);
    case MmaInput::E5M2FNUZ: return widen_float8<2, true>(from, count, to);
  }
}

void multiply_add(const float* a, const float* b, float* sums, size_t m, size_t n, size_t depth) {
  using Vector [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = float;
  for (size_t row = 0; row < m; row += 4) {
    for (size_t column = 0; column < n; column += 8) {
      Vector block[4][2] = {};
      for (size_t k = 0; k < depth; ++k) {
        const auto* right = reinterpret_cast<const Vector*>(b + k * n + column);
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; ++i) {
          block[i][0] += a[k * m + row + i] * right[0];
          block[i][1] += a[k * m + row + i] * right[1];
        }
      }
#pragma GCC unroll 4
      for (size_t i = 0; i < 4; ++i) {
        auto* out = reinterpret_cast<Vector*>(sums + (row + i) * n + column);
        out[0] += block[i][0];
        out[1] += block[i][1];
      }
    }
  }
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
