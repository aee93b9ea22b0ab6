#include "csrc/simulator/warp_dot.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "csrc/simulator/fault.h"
#include "csrc/simulator/mma_operands.h"

namespace tile::sim {
namespace {

constexpr int kSide = 16;
constexpr int kMaxDepth = 64;
constexpr int kMaxPerThread = 16;

struct MmaSyncFragments {
  static constexpr int kWarpSize = 32;

  static Position a(const WarpDotCall& call, int lane_id, int i) {
    return a_position(call.input, lane_id, i);
  }
  // Each 8 columns take two registers.
  static Position b(const WarpDotCall& call, int lane_id, int i) {
    const int packed = 4 / element_bytes(call.input);
    const int index = i / packed;
    return {packed * (4 * (index % 2) + lane_id % 4) + i % packed, 8 * (index / 2) + lane_id / 4};
  }
  static Position d(int lane_id, int i) { return accumulator_position(lane_id, i); }
};

struct MfmaFragments {
  static constexpr int kWarpSize = 64;

  static Position a(const WarpDotCall& call, int lane_id, int i) {
    return {lane_id % 16, call.depth / 4 * (lane_id / 16) + i};
  }
  static Position b(const WarpDotCall& call, int lane_id, int i) {
    return {call.depth / 4 * (lane_id / 16) + i, lane_id % 16};
  }
  static Position d(int lane_id, int i) { return {4 * (lane_id / 16) + i, lane_id % 16}; }
};

struct MfmaForm {
  std::string_view arch;
  MmaInput input;
  int depth;

  bool operator==(const MfmaForm&) const = default;
};

// Those of 16 x 16 with one block.
constexpr auto kMfmaForms = std::to_array<MfmaForm>({
    {"gfx90a", MmaInput::F32, 4},       {"gfx90a", MmaInput::F16, 16},
    {"gfx90a", MmaInput::BF16, 16},     {"gfx90a", MmaInput::I8, 16},
    {"gfx942", MmaInput::F32, 4},       {"gfx942", MmaInput::F16, 16},
    {"gfx942", MmaInput::BF16, 16},     {"gfx942", MmaInput::I8, 32},
    {"gfx942", MmaInput::E4M3FNUZ, 32}, {"gfx942", MmaInput::E5M2FNUZ, 32},
    {"gfx950", MmaInput::F32, 4},       {"gfx950", MmaInput::F16, 16},
    {"gfx950", MmaInput::F16, 32},      {"gfx950", MmaInput::BF16, 16},
    {"gfx950", MmaInput::BF16, 32},     {"gfx950", MmaInput::I8, 32},
    {"gfx950", MmaInput::I8, 64},       {"gfx950", MmaInput::E4M3, 32},
    {"gfx950", MmaInput::E5M2, 32},
});

// A gfx90a flushes the denormals of 16-bit floats.
float least_operand(std::string_view arch, MmaInput input) {
  if (arch != "gfx90a") return 0;
  return input == MmaInput::F16 ? 0x1p-14F : input == MmaInput::BF16 ? 0x1p-126F : 0;
}

// `calls` holds the address of each thread's call. A sum of this few i8 products is exact as a
// float. An element below `least` counts as 0.
template <class Fragments>
void multiply(const WarpDotCall& form, float least, const std::vector<uint64_t>& calls) {
  const auto flushed = [&](float element) { return std::abs(element) < least ? 0 : element; };
  const auto call_of = [&](int lane_id) {
    return std::bit_cast<const WarpDotCall*>(calls[lane_id]);
  };
  const int a_count = kSide * form.depth / Fragments::kWarpSize;
  const int b_count = form.columns * form.depth / Fragments::kWarpSize;
  std::array<float, size_t{kMaxDepth} * kSide> a;
  std::array<float, size_t{kMaxDepth} * kSide> b;
  std::array<float, kMaxPerThread> elements;
  for (int lane_id = 0; lane_id < Fragments::kWarpSize; ++lane_id) {
    widen(form.input, call_of(lane_id)->a, a_count, elements.data());
    for (int i = 0; i < a_count; ++i) {
      const auto [row, k] = Fragments::a(form, lane_id, i);
      a[k * kSide + row] = flushed(elements[i]);
    }
    widen(form.input, call_of(lane_id)->b, b_count, elements.data());
    for (int i = 0; i < b_count; ++i) {
      const auto [k, column] = Fragments::b(form, lane_id, i);
      b[k * form.columns + column] = flushed(elements[i]);
    }
  }
  std::array<float, size_t{kSide} * kSide> sums{};
  multiply_add(a.data(), b.data(), sums.data(), kSide, form.columns, form.depth);
  for (int lane_id = 0; lane_id < Fragments::kWarpSize; ++lane_id) {
    void* d = call_of(lane_id)->d;
    for (int i = 0; i < kSide * form.columns / Fragments::kWarpSize; ++i) {
      const auto [row, column] = Fragments::d(lane_id, i);
      const float sum = sums[row * form.columns + column];
      if (form.input == MmaInput::I8) {
        static_cast<uint32_t*>(d)[i] += static_cast<int32_t>(sum);
      } else {
        static_cast<float*>(d)[i] += sum;
      }
    }
  }
}

template <class Fragments>
void run(Team& warp, const WarpDotCall& call, float least = 0) {
  const Reason instruction{"a dot of 16 x # x #", call.columns, call.depth};
  warp.gather(instruction, std::bit_cast<uint64_t>(&call), [&](const std::vector<uint64_t>& calls) {
    if (warp.alive() != Fragments::kWarpSize) fault("runs a dot in an incomplete warp");
    multiply<Fragments>(call, least, calls);
  });
}

}  // namespace

void mma_sync(Team& warp, const WarpDotCall& call) {
  constexpr std::array kInputs{MmaInput::F16, MmaInput::BF16, MmaInput::TF32, MmaInput::I8};
  if (std::ranges::count(kInputs, call.input) == 0) {
    fault("runs an mma.sync of ", name_of(call.input));
  }
  run<MmaSyncFragments>(warp, call);
}

void mfma(Team& wave, std::string_view arch, const WarpDotCall& call) {
  if (wave.rank() == 0 &&
      std::ranges::count(kMfmaForms, MfmaForm{arch, call.input, call.depth}) == 0) {
    fault("runs an MFMA of ", name_of(call.input), " and 16 x 16 x ", call.depth, ", which ", arch,
          " lacks");
  }
  run<MfmaFragments>(wave, call, least_operand(arch, call.input));
}

}  // namespace tile::sim
