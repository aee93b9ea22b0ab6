#include "codegen/cpu/lower/lower_cpu.h"

#include "codegen/config/config.h"
#include "codegen/tune/models.h"
#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

using testing::ElementsAre;

const Target kAvx512{.name = "wide", .vector_bytes = 64, .registers = 32};
const Target kAvx2{.name = "narrow", .vector_bytes = 32, .registers = 16};

Function lowered(std::string_view body, const Target& target = kAvx512) {
  const auto lower = [&](Function& f) { f = lower_for_cpu(std::move(f), {}, target); };
  return after(lower, kernel_with(cat("grid 1 { ^(%g: i32)\n", body, "\n}")));
}

int64_t scratch_of(const Function& low) { return low.attributes.integer("scratch_bytes"); }

size_t most_carried(const Function& low) {
  size_t most = 0;
  for (const Op* loop : find_all(*low.body, OpKind::For))
    most = std::max(most, loop->results.size());
  return most;
}

TEST(LowerCpu, FusesAChainIntoItsStore) {
  const Function low = lowered(R"(
    %v = load %x, 0, 0, 64 {dims=[1]} : f32[64]
    %e = tanh %v : f32[64]
    %w = mul %e, %e : f32[64]
    store %out, %w, 0, 0, 64 {dims=[1]})");
  EXPECT_EQ(scratch_of(low), 0);
  EXPECT_EQ(count_of(low, OpKind::For), 1);
  EXPECT_EQ(count_of(low, OpKind::Call), 0);
}

TEST(LowerCpu, MasksOnlyTheTail) {
  const Function low = lowered(R"(
    %live = min %m, 64 : i32
    %v = load %x, 0, 0, %live {dims=[1]} : f32[64]
    store %out, %v, 0, 0, %live {dims=[1]})");
  const std::vector<Op*> reads = find_all(*low.body, OpKind::Read);
  ASSERT_EQ(reads.size(), 2);
  EXPECT_EQ(reads[0]->operands.size(), 2);
  EXPECT_EQ(reads[1]->operands.size(), 3);
}

TEST(LowerCpu, KeepsOnlyWhatIsCostlyAndReadTwice) {
  const Function low = lowered(R"(
    %v = load %x, 0, 0, 512 {dims=[1]} : f32[512]
    %peak = reduce %v {combine="max", dim=0} : f32
    %shifted = sub %v, %peak : f32[512]
    %e = exp %shifted : f32[512]
    %sum = reduce %e {combine="add", dim=0} : f32
    %w = div %e, %sum : f32[512]
    store %out, %w, 0, 0, 512 {dims=[1]})");
  EXPECT_EQ(scratch_of(low), 512 * 4);
  EXPECT_EQ(most_carried(low), 4);
}

TEST(LowerCpu, PrefetchesTheNextRowOnTheSecondPass) {
  const Function low = lowered(R"(
    %v = load %x, %g, 0, 64 {dims=[1]} : f32[64]
    %sum = reduce %v {combine="add", dim=0} : f32
    %w = div %v, %sum : f32[64]
    store %out, %w, %g, 0, 64 {dims=[1]})");
  const std::vector<Op*> prefetches = find_all(*low.body, OpKind::Prefetch);
  ASSERT_EQ(prefetches.size(), 1);
  EXPECT_EQ(prefetches[0]->parent, find_all(*low.body, OpKind::Write)[0]->parent);
}

TEST(LowerCpu, RefusesAHugeTile) {
  EXPECT_THAT([] { lowered("%v = load %x, 0, 0, 1, 1 {dims=[0,1]} : f32[1073741824,1073741824]"); },
              testing::ThrowsMessage<UserError>(HasSubstr("lower block_sizes")));
}

TEST(LowerCpu, ReusesScratch) {
  const Function low = lowered(R"(
    %v = load %out, 0, 0, 64 {dims=[1]} : f32[64]
    store %out, %v, 0, 1, 64 {dims=[1]}
    %w = load %out, 2, 0, 64 {dims=[1]} : f32[64]
    store %out, %w, 2, 1, 64 {dims=[1]})");
  EXPECT_EQ(count_of(low, OpKind::Scratch), 2);
  EXPECT_EQ(scratch_of(low), 64 * 4);
}

TEST(LowerCpu, ReadsAGatheredRowAsVectors) {
  const Function low = lowered(R"(
    %row = load %ids, 0, 0 {dims=[]} : i32
    %lanes = iota : i32[32]
    %columns = add %lanes, %m : i32[32]
    %v = gather %x, bool(1), %row, %columns : f32[32]
    store %out, %v, 0, 0, 32 {dims=[1]})");
  EXPECT_EQ(count_of(low, OpKind::ReadEach), 0);
}

TEST(LowerCpu, StoresAGatherStraightAway) {
  const Function low = lowered(R"(
    %rows = load %ids, 0, 0, 32 {dims=[1]} : i32[32]
    %v = gather %x, bool(1), %rows, 0 : f32[32]
    store %out, %v, 0, 0, 32 {dims=[1]})");
  EXPECT_EQ(scratch_of(low), 0);
}

TEST(LowerCpu, ScansARowInOnePass) {
  const Function low = lowered(R"(
    %v = load %x, 0, 0, 512 {dims=[1]} : f32[512]
    %sums = for 0, 9, 1, %v {reverse=0} : f32[512] { ^(%k: i32, %own: f32[512])
      %lanes = iota : i32[512]
      %distance = shl 1, %k : i32
      %from = sub %lanes, %distance : i32[512]
      %exists = le 0, %from : bool[512]
      %other = pick %own, %from : f32[512]
      %both = add %other, %own : f32[512]
      %next = select %exists, %both, %own : f32[512]
      yield %next
    }
    store %out, %sums, 0, 0, 512 {dims=[1]})");
  EXPECT_EQ(count_of(low, OpKind::For), 2);
  EXPECT_EQ(count_of(low, OpKind::ReadEach), 0);
}

std::string matmul_with_rows(int rows) {
  return cat("%zero = constant {value=0.0} : f32[", rows, ",64]\n",
             "%total = for 0, %n, 32, %zero : f32[", rows, ",64] { ^(%k: i32, %acc: f32[", rows,
             ",64])\n", "%a = load %h, 0, %k, ", rows, ", 32 {dims=[0,1]} : bf16[", rows, ",32]\n",
             "%b = load %h, 0, %k, 32, 64 {dims=[1,0]} : bf16[32,64]\n",
             "%next = dot %a, %b, %acc : f32[", rows, ",64]\n yield %next\n}\n",
             "store %out, %total, 0, 0, ", rows, ", 64 {dims=[0,1]}");
}

TEST(LowerCpu, FillsTheRegistersWithADot) {
  const Function low = lowered(matmul_with_rows(48));
  EXPECT_EQ(most_carried(low), 24);
  EXPECT_EQ(count_of(low, OpKind::ReadEach), 0);
  EXPECT_LT(scratch_of(low), 3 * 48 * 64 * 4);
  EXPECT_EQ(most_carried(lowered(matmul_with_rows(48), kAvx2)), 12);
}

TEST(LowerCpu, PacksNothingForOneRow) {
  EXPECT_EQ(scratch_of(lowered(matmul_with_rows(1))), 2 * 64 * 4);
}

Config defaults(std::string_view axes, std::string_view body, int64_t threads) {
  const Function function =
      parse_valid(kernel_with(cat("grid 1 { ^(%g: i32)\n", body, "\n}"), axes));
  Target target = kAvx512;
  target.cpu_threads = threads;
  return complete_config(function, {}, target);
}

TEST(CpuDefaults, HoldARowWholeWhileItFitsTheCache) {
  const auto for_width = [](int64_t width) {
    return defaults(cat("axis rows {slot=0, hint=1024}\n axis row {size=", width,
                        ", whole=1, reduction_slot=0}"),
                    R"(
      %v = load %x, 0, 0, %m, %n {dims=[0,1]} : f32[rows,row]
      %live = mask %v, %n {dim=1, fill=0.0} : f32[rows,row]
      %sums = reduce %live {combine="add", dim=1} : f32[rows]
      store %out, %sums, 0, 0, %m {dims=[0]})",
                    16);
  };
  EXPECT_THAT(for_width(256).block_sizes, ElementsAre(16));
  EXPECT_THAT(for_width(50000).block_sizes, ElementsAre(1));
  EXPECT_THAT(for_width(50000).reduction_loops, ElementsAre(Config::kWhole));
  EXPECT_THAT(for_width(1 << 22).reduction_loops, ElementsAre(4096));
}

TEST(CpuDefaults, GiveEachThreadSomeTilesOfADot) {
  for (const int64_t threads : {2, 16, 96}) {
    const Ints sizes =
        defaults(
            "axis i {slot=0, hint=2048}\n axis j {slot=1, hint=2048}\n axis k {slot=2, hint=2048}",
            R"(
      %zero = constant {value=0.0} : f32[i,j]
      %step = block_size {axis=2} : i32
      %total = for 0, %n, %step, %zero {axis=2} : f32[i,j] { ^(%at: i32, %acc: f32[i,j])
        %a = load %x, 0, %at, %m, %step {dims=[0,1]} : f32[i,k]
        %b = load %y, %at, 0, %step, %m {dims=[0,1]} : f32[k,j]
        %next = dot %a, %b, %acc : f32[i,j]
        yield %next
      }
      store %out, %total, 0, 0, %m, %m {dims=[0,1]})",
            threads)
            .block_sizes;
    EXPECT_GE((2048 / sizes[0]) * (2048 / sizes[1]), 2 * threads);
    EXPECT_GE(std::ranges::min(sizes), 128);
  }
}

}  // namespace
}  // namespace tile
