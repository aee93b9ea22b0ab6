#include <cmath>
#include <numeric>

#include "tests/simulator/simulator_testing.h"

namespace tile {
namespace {

using testing::HasSubstr;

TEST(Tma, ALoadSwizzlesAndFillsWithZeros) {
  constexpr int kRows = 6;
  constexpr int kColumns = 77;
  std::vector<uint16_t> in(size_t{kRows} * 80);
  std::vector<uint16_t> out(size_t{8} * 64);
  std::iota(in.begin(), in.end(), 1);
  TestKernel test(1, 1032);
  test.map(test.tensor("u16* in", in), DType::BF16, {kColumns, kRows}, {80}, {64, 8}, 128);
  test.tensor("u16* out", out);
  test.run(R"(u64* full = (u64*)(shared + 1024);
              barrier_init(full, 1);
              barrier_expect(full, 1024);
              tma_load(shared, &map0, full, 24, -1);
              barrier_wait(full, 0);
              for (int i = 0; i < 512; ++i) write_global(out + i, ((u16*)shared)[i]);)");
  for (int r = 0; r < 8; ++r) {
    for (int c = 0; c < 64; ++c) {
      const bool inside = r >= 1 && r <= kRows && 24 + c < kColumns;
      ASSERT_EQ(out[64 * r + 8 * (c / 8 ^ r) + c % 8], inside ? in[(r - 1) * 80 + 24 + c] : 0);
    }
  }
}

TEST(Tma, AStoreOfMatricesIsClippedToTheTensor) {
  std::vector<uint16_t> out(size_t{2} * 8 * 32);
  TestKernel test(32, 512);
  test.map(test.tensor("u16* out", out), DType::F16, {29, 7, 2}, {32, 256}, {32, 8, 1}, 0);
  test.run(R"(u16 pairs[8];
              for (int i = 0; i < 8; ++i) pairs[i] = 100 * (t / 4) + 8 * (i / 2) + 2 * (t % 4) + i % 2;
              store_matrices(shared + 64 * (t % 8) + 16 * (t / 8), pairs);
              async_proxy_fence();
              sync_warp();
              if (t == 0) tma_store(shared, &map0, 0, 0, 1), tma_commit(), tma_wait<0>();)");
  for (int i = 0; i < 512; ++i) {
    const int row = i / 32 - 8;
    const int column = i % 32;
    ASSERT_EQ(out[i], row >= 0 && row < 7 && column < 29 ? 100 * row + column : 0);
  }
}

class TmaMistakes : public testing::Test {
 protected:
  TmaMistakes() { test.map(test.tensor("float* data", data), DType::F32, {8}, {}, {4}, 0); }

  // Doubles the first element into the fifth.
  std::string fault(int mistake) {
    return test.with(mistake).fault(R"(
      u64* full = (u64*)(shared + 128);
      float* tile = (float*)shared;
      barrier_init(full, 1);
      barrier_expect(full, mistake == 1 ? 32 : 16);
      *tile = 5;
      tma_load(shared + (mistake == 2 ? 16 : mistake == 3 ? 256 : 0), &map0, full, mistake == 4);
      if (mistake == 5) return;
      const float early = *tile;
      barrier_wait(full, 0);
      *tile = 2 * (mistake == 6 ? early : *tile);
      if (mistake != 7) async_proxy_fence();
      tma_store(tile, &map0, mistake == 8 ? -4 : 4);
      if (mistake != 9) tma_commit();
      if (mistake == 10) *tile = -1;
      if (mistake == 11) tma_wait<1>(); else tma_wait<0>();)");
  }

  std::vector<float> data = std::vector<float>(8, 1);
  MistakenKernel test{1, 136};
};

TEST_F(TmaMistakes, CopiesFinishLate) {
  EXPECT_EQ(fault(0), "no fault");
  EXPECT_EQ(data[4], 2);
  EXPECT_EQ(fault(6), "no fault");
  EXPECT_TRUE(std::isnan(data[4]));
  EXPECT_EQ(fault(10), "no fault");
  EXPECT_EQ(data[4], -1);
}

TEST_F(TmaMistakes, AreReported) {
  EXPECT_THAT(fault(1), HasSubstr("deadlock"));
  EXPECT_THAT(fault(2), HasSubstr("misaligned: it needs 128"));
  EXPECT_THAT(fault(3), HasSubstr("out of bounds, at offset 256 of shared memory"));
  EXPECT_THAT(fault(4), HasSubstr("inner coordinate 1"));
  EXPECT_THAT(fault(5), HasSubstr("exits with a TMA load pending"));
  EXPECT_THAT(fault(7), HasSubstr("no async_proxy_fence"));
  EXPECT_THAT(fault(8), HasSubstr("negative coordinate"));
  EXPECT_THAT(fault(9), HasSubstr("exits with a TMA store pending"));
  EXPECT_THAT(fault(11), HasSubstr("exits with a TMA store pending"));
}

TEST_F(TmaMistakes, AMapLargerThanItsTensorIsReported) {
  data.resize(4);
  test = MistakenKernel(1, 136);
  test.map(test.tensor("float* data", data), DType::F32, {8}, {}, {4}, 0);
  EXPECT_THAT(fault(0), HasSubstr("out of bounds, at offset 16 of tensor 0"));
}

TEST(Tma, ALoadOverWhatAThreadHasReadNeedsThatThreadsFence) {
  std::vector<float> data(256, 1);
  MistakenKernel test(32, 520);
  test.map(test.tensor("float* data", data), DType::F32, {256}, {}, {128}, 0);
  const auto fault = [&](int mistake) {
    return test.with(mistake).fault(R"(
      u64* full = (u64*)(shared + 512);
      float seen[4];
      if (t == 0) barrier_init(full, 1);
      for (int trip = 0; trip < 2; ++trip) {
        sync_warp();
        if (t == 0) barrier_expect(full, 512), tma_load(shared, &map0, full, 128 * trip);
        barrier_wait(full, trip);
        if (mistake == 4) async_proxy_fence();
        if (mistake == 2) load_shared<16>(seen, shared + 16 * t);
        else if (mistake == 3) load_matrices<0>(seen, shared + 16 * t);
        else seen[0] = ((float*)shared)[t];
        write_global(data + t, seen[0]);
        if (mistake == 0 || (mistake == 5 && t != 7)) async_proxy_fence();
      })");
  };
  EXPECT_EQ(fault(0), "no fault");
  for (const int mistake : {1, 2, 3, 4})
    EXPECT_THAT(fault(mistake), HasSubstr("has read with no async_proxy_fence since"));
  EXPECT_THAT(fault(5), HasSubstr("shared offset 16, which thread 7 has read"));
}

TEST(TensorMap, FollowsTheDriversRules) {
  std::vector<float> data(64);
  const auto fault = [&](const Ints& sizes, int64_t stride, const Ints& box, int swizzle,
                         int offset = 0) {
    TestKernel test(1);
    test.map(test.tensor("float* data", data), DType::F32, sizes, {stride}, box, swizzle);
    test.arguments[0].bits += offset;
    return test.fault("");
  };
  EXPECT_EQ(fault({8, 8}, 8, {8, 8}, 32), "no fault");
  EXPECT_THAT(fault({8, 8}, 8, {8, 8}, 0, 4), HasSubstr("the address"));
  EXPECT_THAT(fault({8, 8}, 9, {8, 8}, 0), HasSubstr("a stride of 36 bytes"));
  EXPECT_THAT(fault({8, 8}, -8, {8, 8}, 0), HasSubstr("a stride of -32 bytes"));
  EXPECT_THAT(fault({8, int64_t{1} << 33}, 8, {8, 8}, 0), HasSubstr("over 2^32"));
  EXPECT_THAT(fault({8, 8}, 8, {8, 257}, 0), HasSubstr("outside 1 to 256"));
  EXPECT_THAT(fault({8, 8}, 8, {6, 8}, 0), HasSubstr("24 bytes, not a multiple of 16"));
  EXPECT_THAT(fault({8, 8}, 8, {16, 8}, 32), HasSubstr("64 bytes, and the swizzle 32"));
}

}  // namespace
}  // namespace tile
