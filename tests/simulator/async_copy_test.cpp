#include <numeric>

#include "tests/simulator/simulator_testing.h"

namespace tile {
namespace {

using testing::Each;
using testing::HasSubstr;

// Each thread copies its word of two rows, in a group each, and reads its `partner`'s of the first.
constexpr const char* kTwoGroups = R"(
  int* tile = (int*)shared;
  copy_async<4>(tile + t, in + t + (mistake == 1 ? 65 : 0), mistake != 2);
  copy_commit();
  copy_async<4>(tile + 64 + t, in + 64 + t, mistake != 3);
  copy_commit();
  if (mistake == 4) copy_wait<2>(); else copy_wait<1>();
  if (mistake == 5) sync_warp(); else if (mistake != 6) sync_threads(0, 64);
  write_global(out + t, tile[t ^ partner]);
  if (mistake == 7) tile[64 + t] = 0;
  if (mistake == 8) copy_async<8>(tile + 1, in, true);
  if (mistake == 9) copy_async<8>(tile, in + 1, true);
  if (mistake != 3 && mistake != 10) copy_wait<0>();)";

class AsyncCopy : public testing::Test {
 protected:
  AsyncCopy() {
    std::iota(in.begin(), in.end(), 100);
    test.kernel.arch = "sm_86";
    test.add("int partner", Type::scalar(DType::I32), Scalar{});
    test.tensor("int* in", in);
    test.tensor("int* out", out);
  }

  std::string fault(int mistake, int partner = 32) {
    test.arguments[1] = Scalar::of_int(partner);
    return test.with(mistake).fault(kTwoGroups);
  }

  std::vector<int> in = std::vector<int>(128);
  std::vector<int> out = std::vector<int>(64);
  MistakenKernel test{64, 512};
};

TEST_F(AsyncCopy, LandsAtTheWaitThatCoversIt) {
  EXPECT_EQ(fault(0), "no fault");
  for (int t = 0; t < 64; ++t) EXPECT_EQ(out[t], 100 + (t ^ 32));
  EXPECT_EQ(fault(4, 0), "no fault");
  EXPECT_THAT(out, Each(-1));
}

TEST_F(AsyncCopy, WritesZerosIfNotLive) {
  EXPECT_EQ(fault(2), "no fault");
  EXPECT_THAT(out, Each(0));
}

TEST_F(AsyncCopy, OthersSeeItOnlyAfterABarrier) {
  EXPECT_EQ(fault(6, 0), "no fault");
  EXPECT_THAT(fault(6, 1), HasSubstr("no barrier since thread"));
  EXPECT_EQ(fault(5, 1), "no fault");
  EXPECT_THAT(fault(5, 32), HasSubstr("no barrier since thread"));
}

TEST_F(AsyncCopy, ReportsMistakes) {
  EXPECT_THAT(fault(1), HasSubstr("out of bounds"));
  EXPECT_THAT(fault(7), HasSubstr("into it is pending"));
  EXPECT_THAT(fault(8), HasSubstr("misaligned"));
  EXPECT_THAT(fault(9), HasSubstr("misaligned"));
  EXPECT_THAT(fault(10), HasSubstr("exits with a copy pending"));
  EXPECT_EQ(fault(3), "no fault");
}

}  // namespace
}  // namespace tile
