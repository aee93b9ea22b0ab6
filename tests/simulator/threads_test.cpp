#include <cmath>
#include <filesystem>
#include <fstream>
#include <numeric>

#include "csrc/simulator/float16.h"
#include "tests/simulator/simulator_testing.h"

namespace tile {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Simulator, PassesEachKindOfParameter) {
  std::vector<double> out(5);
  TestKernel test(1);
  test.tensor("double* out", out);
  test.add("bool flag", Type::scalar(DType::Bool), Scalar::of_int(1));
  test.add("i16 small", Type::scalar(DType::I16), Scalar::of_int(-3));
  test.add("i64 wide", Type::scalar(DType::I64), Scalar::of_int(int64_t{1} << 40));
  test.add("float single", Type::scalar(DType::F32), Scalar::of_float(0.25));
  test.add("double full", Type::scalar(DType::F64), Scalar::of_float(0.1));
  test.run(
      R"(const double values[] = {double(flag), double(small), double(wide), rsqrtf(single), full};
              for (int i = 0; i < 5; ++i) write_global(out + i, values[i]);)");
  EXPECT_THAT(out, ElementsAre(1, -3, 0x1p40, 2, 0.1));
}

TEST(Simulator, ReducesThroughShufflesAndSharedMemory) {
  std::vector<float> in(size_t{3} * 512);
  std::vector<float> out(3);
  std::iota(in.begin(), in.end(), 0.0F);
  TestKernel test(128, 16, 3);
  test.tensor("const float* in", in);
  test.tensor("float* out", out);
  test.run(R"(
    float v[4];
    load_global<16>(v, in + block_index() * 512 + t * 4);
    float sum = v[0] + v[1] + v[2] + v[3];
    for (int xor_mask = 1; xor_mask < 32; xor_mask *= 2) sum += shuffle_xor(sum, xor_mask);
    ((float*)shared)[from_first_thread(t) / 32] = sum;
    sync_threads(0, 128);
    if (t < 4) fetch_add(out + block_index(), ((float*)shared)[t]);)");
  EXPECT_THAT(out, ElementsAre(130816, 392960, 655104));
}

TEST(Simulator, ThreadsThatReturnedDoNotHoldUpTheirWarp) {
  std::vector<int> out(8);
  TestKernel test(96);
  test.tensor("int* out", out);
  test.run(R"(if (t >= 64 || t % 32 >= 4) return;
              sync_warp();
              sync_threads(1, 64);
              write_global(out + t / 32 * 4 + t % 32, shuffle_xor(t, 1));)");
  EXPECT_THAT(out, ElementsAre(1, 0, 3, 2, 33, 32, 35, 34));
}

TEST(Simulator, TheSeedDecidesTheOrder) {
  const auto order_under = [](const char* seed) {
    const ScopedVariable variable("TILE_SIM_SEED", seed);
    std::vector<uint32_t> out(65);
    TestKernel test(64);
    test.tensor("u32* out", out);
    test.run("write_global(out + t, fetch_add(out + 64, 1u));");
    return out;
  };
  EXPECT_EQ(order_under("1"), order_under("1"));
  EXPECT_NE(order_under("1"), order_under("2"));
  EXPECT_THROW(order_under("one"), UserError);
}

TEST(Simulator, APersistentKernelGetsFewBlocks) {
  std::vector<int> out(1);
  TestKernel test(1, 0, 100);
  test.kernel.persistent = true;
  test.tensor("int* out", out);
  test.run("write_global(out, block_count());");
  EXPECT_THAT(out[0], testing::AnyOf(2, 3));
}

TEST(Simulator, SharedMemoryStartsPoisonedInEveryBlock) {
  std::vector<float> out(4);
  TestKernel test(1, 4, 4);
  test.tensor("float* out", out);
  test.run("write_global(out + block_index(), *(float*)shared); *(float*)shared = 1;");
  EXPECT_THAT(out, Each(testing::IsNan()));
}

TEST(Simulator, ReportsBadAccesses) {
  std::vector<float> data(9);
  MistakenKernel test(1, 64);
  test.tensor("float* data", data);
  const std::string body = R"(
    float v[4] = {};
    if (mistake == 0) load_global<16>(v, data + 100, false);
    if (mistake == 1) v[0] = read_global(data + 9);
    if (mistake == 2) write_global(data - 1, 0.f);
    if (mistake == 3) load_global<16>(v, data + 8);
    if (mistake == 4) store_global<16>(data + 1, v);
    if (mistake == 5) v[0] = ((float*)shared)[16];
    if (mistake == 6) ((float*)shared)[-2000000000] = 1;
    if (mistake == 7) *(float*)(shared + 2) = 1;
    if (mistake == 8) store_shared<16>(shared + 8, v);
    if (mistake == 9) v[0] = 7 / t;
    write_global(data, v[0]);)";
  EXPECT_EQ(test.with(0).fault(body), "no fault");
  EXPECT_THAT(test.with(1).fault(body),
              HasSubstr("block 0: thread 0 reads 4 bytes out of bounds, at offset 36 of tensor 0"));
  EXPECT_THAT(test.with(2).fault(body), HasSubstr("writes 4 bytes out of bounds, at offset -4"));
  EXPECT_THAT(test.with(3).fault(body), HasSubstr("reads 16 bytes out of bounds"));
  EXPECT_THAT(test.with(4).fault(body), HasSubstr("writes 16 misaligned bytes"));
  EXPECT_THAT(test.with(5).fault(body), HasSubstr("out of bounds, at offset 64 of shared memory"));
  EXPECT_THAT(test.with(6).fault(body), HasSubstr("at offset -8000000000 of shared memory"));
  EXPECT_THAT(test.with(7).fault(body), HasSubstr("offset 2, which is misaligned"));
  EXPECT_THAT(test.with(8).fault(body), HasSubstr("offset 8, which is misaligned"));
  EXPECT_THAT(test.with(9).fault(body), HasSubstr("divides an integer by zero"));
}

TEST(Simulator, ADeadlockListsWhoWaitsOnWhat) {
  const std::string message = TestKernel(128, 16).fault(R"(
    if (t == 0) barrier_init((u64*)shared + 1, 1), barrier_wait((u64*)shared + 1, 0);
    if (t >= 64) sync_threads(3, 128);)");
  EXPECT_THAT(message, HasSubstr("threads 0: waiting at the mbarrier at shared offset 8"));
  EXPECT_THAT(message, HasSubstr("threads 1-63: exited"));
  EXPECT_THAT(message, HasSubstr("threads 64-127: waiting at sync_threads(3, 128)"));
}

TEST(Simulator, ReportsMisusedBarriers) {
  MistakenKernel test(64, 16);
  const std::string body = R"(
    u64* barrier = (u64*)shared;
    if (mistake == 0) sync_threads(t % 2, 64);
    if (mistake == 1) sync_threads(16, 64);
    if (mistake == 2) sync_threads(0, t < 32 ? 64 : 96);
    if (t > 0) return;
    if (mistake == 3) barrier_arrive(barrier);
    barrier_init(barrier, 1);
    if (mistake == 4) *barrier = 0;
    barrier_expect(barrier, 16);
    barrier_arrive(barrier);)";
  EXPECT_THAT(test.with(0).fault(body), HasSubstr("diverges"));
  EXPECT_THAT(test.with(1).fault(body), HasSubstr("an id below 16"));
  EXPECT_THAT(test.with(2).fault(body), HasSubstr("while that barrier waits for"));
  EXPECT_THAT(test.with(3).fault(body), HasSubstr("uninitialised mbarrier"));
  EXPECT_THAT(test.with(4).fault(body), HasSubstr("overwritten mbarrier"));
  EXPECT_THAT(test.with(5).fault(body), HasSubstr("once too often"));
}

TEST(Simulator, RegistersMustAddUp) {
  MistakenKernel test(384, 0);
  const std::string body = R"(if (t >= 256) give_registers<40>();
                              else if (mistake) take_registers<240>();
                              else take_registers<232>();)";
  EXPECT_THAT(test.fault(body), HasSubstr("no fixed register count"));
  test.kernel.registers = 168;
  EXPECT_EQ(test.fault(body), "no fault");
  EXPECT_THAT(test.with(1).fault(body), HasSubstr("waiting at take_registers<240>"));
  test.kernel.registers = 176;
  EXPECT_THAT(test.fault(body), HasSubstr("cannot have 176 registers"));
}

TEST(Simulator, RoundsToNearestEven) {
  std::vector<uint16_t> out(4);
  TestKernel test(1);
  test.tensor("u16* out", out);
  test.run(R"(write_global(out, round_to<bf16>(257).bits);
              write_global(out + 1, round_to<bf16>(259).bits);
              write_global(out + 2, round_to<f16>(65520).bits);
              write_global(out + 3, round_to<f16>(to_float(f16{0x8001})).bits);)");
  EXPECT_THAT(out, ElementsAre(to_bf16(256), to_bf16(260), 0x7C00, 0x8001));
}

TEST(Float16, EveryValueAndMidpointRoundsRightly) {
  EXPECT_EQ(sim::widen_f16(0x3C00), 1);
  EXPECT_EQ(sim::widen_f16(1), 0x1p-24F);
  for (uint16_t bits = 0; bits < 0x7BFF; ++bits) {
    const float middle = (sim::widen_f16(bits) + sim::widen_f16(bits + 1)) / 2;
    ASSERT_EQ(sim::round_f16(-sim::widen_f16(bits)), bits | 0x8000);
    ASSERT_EQ(sim::round_f16(middle), bits + bits % 2);
    ASSERT_EQ(sim::round_f16(std::nextafter(middle, 0.0F)), bits);
  }
}

TEST(SimulatorCache, CompilesAgainOnlyAfterDamageOrForANewCompiler) {
  namespace fs = std::filesystem;
  const TemporaryFolder folder;
  const fs::path script = folder.path() + "/compiler";
  const fs::path tally = folder.path() + "/tally";
  const char* given = std::getenv("CXX");
  std::ofstream(script) << "#!/bin/sh\necho >> " << tally << "\nexec " << (given ? given : "c++")
                        << " \"$@\"\n";
  fs::permissions(script, fs::perms::owner_all);
  const ScopedVariable cache("TILE_CACHE_DIR", folder.path());
  const ScopedVariable scratch("TMPDIR", folder.path());
  const ScopedVariable compiler("CXX", script);
  const auto compilations_after_a_run = [&] {
    TestKernel(1).run("");
    return fs::file_size(tally);
  };
  EXPECT_EQ(compilations_after_a_run(), 1);
  EXPECT_EQ(compilations_after_a_run(), 1);
  fs::resize_file(*fs::directory_iterator(folder.path() + "/binaries"), 5000);
  EXPECT_EQ(compilations_after_a_run(), 2);
  std::ofstream(script, std::ios::app) << "# A newer version.\n";
  EXPECT_EQ(compilations_after_a_run(), 3);
  EXPECT_THAT([] { TestKernel(1).run("misspelt();"); },
              ThrowsMessage<InternalError>(HasSubstr("misspelt")));
}

TEST(SimulatorCache, SaysWhenThereIsNoCompiler) {
  const ScopedVariable compiler("CXX", "no-such-compiler");
  EXPECT_THAT([] { TestKernel(1).run(""); },
              ThrowsMessage<Unsupported>(HasSubstr("needs a C++ compiler")));
}

}  // namespace
}  // namespace tile
