#include "tests/simulator/simulator_testing.h"

namespace tile {
namespace {

using testing::HasSubstr;

TEST(Architecture, DecidesHowManyThreadsShuffle) {
  for (const auto& [arch, warp_size] : {std::pair{"gfx942", 64}, {"gfx1100", 32}, {"sm_86", 32}}) {
    std::vector<int> out(256);
    TestKernel test(128);
    test.kernel.arch = arch;
    test.tensor("int* out", out);
    test.run(
        "write_global(out + t, from_first_thread(t));"
        "write_global(out + 128 + t, shuffle_xor(t, 33));");
    for (int t = 0; t < 128; ++t) {
      EXPECT_EQ(out[t], t / warp_size * warp_size) << arch;
      EXPECT_EQ(out[128 + t], t ^ (33 % warp_size)) << arch;
    }
  }
}

TEST(Architecture, LimitsSharedMemoryAndClusters) {
  for (const auto& [arch, kib] :
       {std::pair{"gfx942", 64}, {"gfx950", 160}, {"sm_80", 163}, {"sm_86", 99}}) {
    TestKernel test(64, kib * 1024, 2);
    test.kernel.arch = arch;
    EXPECT_EQ(test.fault(""), "no fault");
    test.kernel.cluster = 2;
    EXPECT_THAT(test.fault(""), HasSubstr("a cluster cannot have 2 blocks"));
    test.kernel.cluster = 1;
    ++test.kernel.shared_bytes;
    EXPECT_THAT(test.fault(""), HasSubstr("bytes of shared memory"));
  }
}

// The first three are Hopper's, and the others NVIDIA's.
constexpr const char* kOneInstruction = R"(
  alignas(16) f16 a[8] = {};
  float d[4] = {};
  if (mistake == 0) wgmma_fence();
  if (mistake == 1) store_matrices(shared, a);
  if (mistake == 2) cluster_arrive();
  if (mistake == 3) copy_commit();
  if (mistake == 4) load_matrices<0>(a, shared);
  if (mistake == 5) mma_sync(d, a, a);
  if (mistake == 6) sync_threads(1 + t / 64, 64);
  if (mistake == 7) arrive_threads(1, 128);
  if (mistake == 8 && t == 0) barrier_init((u64*)shared, 1);)";

TEST(Architecture, AnInstructionThatItLacksIsAFault) {
  for (const auto& [arch, lacked] :
       {std::pair{"sm_90a", 0}, {"sm_86", 3}, {"gfx942", 9}, {"gfx1100", 9}}) {
    MistakenKernel test(128, 16);
    test.kernel.arch = arch;
    for (int instruction = 0; instruction < 9; ++instruction) {
      EXPECT_THAT(test.with(instruction).fault(kOneInstruction),
                  HasSubstr(instruction < lacked ? cat("which ", arch, " lacks") : "no fault"))
          << instruction;
    }
  }
}

}  // namespace
}  // namespace tile
