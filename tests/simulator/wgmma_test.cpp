#include <cmath>

#include "tests/simulator/simulator_testing.h"

namespace tile {
namespace {

using testing::HasSubstr;

// `extent` by `k` samples, with K contiguous unless `is_mn_major`.
std::vector<uint16_t> operand(int extent, int k, int salt, bool is_mn_major) {
  std::vector<uint16_t> data(static_cast<size_t>(extent) * k);
  for (int i = 0; i < extent * k; ++i) {
    data[i] =
        to_bf16(is_mn_major ? sample(i % extent, i / extent, salt) : sample(i / k, i % k, salt));
  }
  return data;
}

// Writes the accumulator `d` of 64 x N to `out`, whose rows are `stride` long.
constexpr const char* kWriteOut = R"(
  for (int i = 0; i < N / 2; ++i) {
    const int row = t % 128 / 32 * 16 + t % 32 / 4 + i / 2 % 2 * 8;
    write_global(out + row * stride + i / 4 * 8 + t % 4 * 2 + i % 2, d[i]);
  })";

// TMA lays out 64 x 128 of A and 128 x 128 of B in panels of W bytes, and wgmma reads them.
constexpr const char* kPanelProduct = R"(
  constexpr int N = 128, K = 128, stride = N;
  u8* b_tile = shared + 64 * K * 2;
  u64* full = (u64*)(b_tile + N * K * 2);
  const int panel = W / 2;
  if (t == 0) {
    barrier_init(full, 1);
    barrier_expect(full, (64 + N) * K * 2);
    for (int c = 0; c < (TA ? 64 : K); c += panel) tma_load(shared + 2 * c * (TA ? K : 64), &map0, full, c, 0);
    for (int c = 0; c < 128; c += panel) tma_load(b_tile + 2 * c * 128, &map1, full, c, 0);
  }
  sync_threads(0, 128);
  barrier_wait(full, 0);
  const auto describe = [&](u8* tile, bool mn_major, u64 rows, int step) {
    const u64 mode = W == 128 ? 1 : W == 64 ? 2 : W == 32 ? 3 : 0, w = W;
    const u64 leading = mn_major && W == 16 ? 8 * w : w * rows;
    const u64 strided = mn_major && W == 16 ? w * rows : 8 * w;
    tile += mn_major ? 16 * w * step : 32 * step / w * w * rows + 32 * step % w;
    return matrix_descriptor(tile, mode << 62 | strided >> 4 << 32 | leading >> 4 << 16);
  };
  float d[N / 2];
  wgmma_fence();
  for (int s = 0; s < K / 16; ++s)
    wgmma<bf16, N, TA, TB>(d, describe(shared, TA, TA ? K : 64, s), describe(b_tile, TB, 128, s), s > 0);
  wgmma_commit();
  wgmma_wait<0>();)";

TEST(Wgmma, ReadsEachSwizzleInEitherMajor) {
  const std::vector<float> expected = product(64, 128, 128);
  for (const bool transpose_a : {false, true}) {
    for (const int width : {16, 32, 64, 128}) {
      std::vector<uint16_t> a = operand(64, 128, 0, transpose_a);
      std::vector<uint16_t> b = operand(128, 128, 1, !transpose_a);
      std::vector<float> out(expected.size());
      TestKernel test(128, 49160);
      const int swizzle = width == 16 ? 0 : width;
      const Ints a_sizes = transpose_a ? Ints{64, 128} : Ints{128, 64};
      test.map(test.tensor("u16* a", a), DType::BF16, a_sizes, {a_sizes[0]},
               {width / 2, a_sizes[1]}, swizzle);
      test.map(test.tensor("u16* b", b), DType::BF16, {128, 128}, {128}, {width / 2, 128}, swizzle);
      test.tensor("float* out", out);
      test.add("int W", Type::scalar(DType::I32), Scalar::of_int(width));
      test.run(
          cat("constexpr int TA = ", transpose_a ? 1 : 0, ", TB = !TA;", kPanelProduct, kWriteOut));
      EXPECT_EQ(out, expected) << "width " << width << ", transposed A " << transpose_a;
    }
  }
}

// One step of 64 x 8 with A in registers, and B written by stores. `T` and `narrow` come before.
constexpr const char* kRegisterProduct = R"(
  constexpr int N = 8, stride = N, packed = 4 / sizeof(T), K = 8 * packed;
  const auto sample = [](int r, int c, int salt) { return (r * 31 + c * 17 + r * c % 11 + salt) % 7 - 3; };
  for (int i = t; i < N * K; i += 128)
    ((T*)shared)[i % K / (K / 2) * 4 * K + i / K * (K / 2) + i % (K / 2)] = narrow(sample(i / K, i % K, 1));
  if (mistake != 1) async_proxy_fence();
  sync_threads(0, 128);
  T a[4 * packed];
  for (int i = 0; i < 4 * packed; ++i)
    a[i] = narrow(sample(t / 32 * 16 + t % 32 / 4 + i / packed % 2 * 8,
                         i / packed / 2 * (K / 2) + t % 4 * packed + i % packed, 0));
  float d[4] = {};
  pin<4>(d), pin<4 * packed>(a);
  if (mistake != 2) wgmma_fence();
  if (mistake == 3) d[1] = 1;
  if (mistake == 4) a[0] = narrow(9);
  wgmma<T, N, 0, 0>(d, a, matrix_descriptor(shared + (mistake == 5 ? 128 : mistake == 6 ? t % 2 * 16 : 0),
                                            u64(mistake == 7) << 49 | 8 << 16), true);
  if (mistake != 8) wgmma_commit();
  if (mistake == 9) d[2] *= 2;
  if (mistake == 10) a[0] = narrow(9);
  if (mistake == 11) *(T*)shared = narrow(9);
  const float early = d[0];
  wgmma_wait<0>();
  if (mistake == 12) d[0] = early;)";

class RegisterProduct : public testing::Test {
 protected:
  RegisterProduct() { test.tensor("float* out", out); }

  std::string fault(int mistake, const char* type = "using T = f16; auto narrow = round_to<T>;") {
    return test.with(mistake).fault(cat(type, kRegisterProduct, kWriteOut));
  }

  std::vector<float> out = std::vector<float>(size_t{64} * 8);
  MistakenKernel test{128, 272};
};

TEST_F(RegisterProduct, TakesF16AndTruncatesTf32) {
  EXPECT_EQ(fault(0), "no fault");
  EXPECT_EQ(out, product(64, 8, 16));
  EXPECT_EQ(fault(0, "using T = float; auto narrow = [](float x) { return x * 1.0001f; };"),
            "no fault");
  EXPECT_EQ(out, product(64, 8, 8));
}

TEST_F(RegisterProduct, TakesBothKindsOfFp8) {
  // The codes of 0, 1, 2 and 3.
  for (const char* type : {"using T = f8e4m3; const u8 codes[] = {0, 0x38, 0x40, 0x44};",
                           "using T = f8e5m2; const u8 codes[] = {0, 0x3C, 0x40, 0x42};"}) {
    const std::string narrow =
        "auto narrow = [&](int x) { return T{u8(codes[magnitude(x) % 4] | (x < 0) << 7)}; };";
    EXPECT_EQ(fault(0, (type + narrow).c_str()), "no fault");
    EXPECT_EQ(out, product(64, 8, 32));
  }
}

TEST(Wgmma, TransposesOnlyElementsOf16Bits) {
  EXPECT_THAT(TestKernel(128).fault("float d[4]; wgmma<f8e4m3, 8, 0, 1>(d, u64(0), 0, false);"),
              HasSubstr("transposes an operand of e4m3"));
}

TEST_F(RegisterProduct, ReportsMistakes) {
  EXPECT_THAT(fault(1), HasSubstr("no async_proxy_fence"));
  EXPECT_THAT(fault(2), HasSubstr("no wgmma_fence before it"));
  EXPECT_THAT(fault(3), HasSubstr("no wgmma_fence since it wrote the accumulator"));
  EXPECT_THAT(fault(4), HasSubstr("no wgmma_fence since it wrote the A registers"));
  EXPECT_THAT(fault(5), HasSubstr("out of bounds"));
  EXPECT_THAT(fault(6), HasSubstr("diverges"));
  EXPECT_THAT(fault(7), HasSubstr("base offset"));
  EXPECT_THAT(fault(8), HasSubstr("exits with a wgmma pending"));
  EXPECT_THAT(fault(9), HasSubstr("accumulator was written"));
}

TEST_F(RegisterProduct, FinishesAtItsWait) {
  for (const int overwritten_operand : {10, 11}) {
    EXPECT_EQ(fault(overwritten_operand), "no fault");
    EXPECT_NE(out, product(64, 8, 16));
  }
  EXPECT_EQ(fault(12), "no fault");
  EXPECT_TRUE(std::isnan(out[0]));
}

// Persistent, with a producer, two consumers and a ring of 2. The mistake releases a slot early.
constexpr const char* kRingProduct = R"(
  constexpr int N = 64, stride = N, steps = 3, stage = 24576;
  u64* full = (u64*)(shared + 2 * stage);
  u64* empty = full + 2;
  if (t < 2) barrier_init(full + t, 1), barrier_init(empty + t, 2), barrier_init_fence();
  sync_threads(0, 384);
  if (t >= 256) give_registers<40>(); else take_registers<232>();
  if (t > 256) return;
  for (int tile = block_index(), i = 0; tile < 5; tile += block_count()) {
    float d[N / 2];
    for (int step = 0; step < steps; ++step, ++i) {
      u8* a_tile = shared + i % 2 * stage;
      if (t == 256) {
        barrier_wait(empty + i % 2, i / 2 % 2 ^ 1);
        barrier_expect(full + i % 2, stage);
        tma_load(a_tile, &map0, full + i % 2, 64 * step, 128 * tile);
        tma_load(a_tile + 16384, &map1, full + i % 2, 0, 64 * step);
        continue;
      }
      barrier_wait(full + i % 2, i / 2 % 2);
      wgmma_fence();
      for (int s = 0; s < 4; ++s)
        wgmma<bf16, N, 0, 1>(d, matrix_descriptor(a_tile + t / 128 * 8192 + 32 * s, 0x4000004000010000),
                             matrix_descriptor(a_tile + 16384 + 2048 * s, 0x4000004002000000), step + s > 0);
      wgmma_commit();
      if (mistake) sync_threads(1 + t / 128, 128); else wgmma_wait<1>();
      if (step > 0 && t % 128 == 0) barrier_arrive(empty + (i - 1) % 2);
    }
    if (t == 256) continue;
    wgmma_wait<0>();
    if (t % 128 == 0) barrier_arrive(empty + (i - 1) % 2);
    float* out = c + (128 * tile + t / 128 * 64) * N;)";

TEST(Wgmma, ARingWrapsAcrossTilesAndAnEarlyReleaseShows) {
  const std::vector<float> expected = product(640, 64, 192);
  std::vector<uint16_t> a = operand(640, 192, 0, false);
  std::vector<uint16_t> b = operand(64, 192, 1, true);
  std::vector<float> c(expected.size());
  MistakenKernel test(384, 49184);
  test.kernel.persistent = true;
  test.kernel.registers = 168;
  test.kernel.blocks = test.kernel.host.constant(Scalar::of_int(5), DType::I64);
  test.map(test.tensor("u16* a", a), DType::BF16, {192, 640}, {192}, {64, 128}, 128);
  test.map(test.tensor("u16* b", b), DType::BF16, {64, 192}, {64}, {64, 64}, 128);
  test.tensor("float* c", c);
  for (int seed = 0; seed < 4; ++seed) {
    const ScopedVariable variable("TILE_SIM_SEED", cat(seed));
    test.with(0).run(cat(kRingProduct, kWriteOut, "}"));
    EXPECT_EQ(c, expected);
    test.with(1).run(cat(kRingProduct, kWriteOut, "}"));
    EXPECT_NE(c, expected);
  }
}

}  // namespace
}  // namespace tile
