#include "codegen/analysis/dependence.h"
#include "codegen/ir/access.h"
#include "tests/codegen/gpu_testing.h"
#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

using enum OpKind;

TEST(SplitOverCluster, SumsThePartsBeforeTheFirstBlockStores) {
  const Function function = scheduled("split_over_cluster", kMatmul, {.loop_splits = 4});
  EXPECT_EQ(sequence(*function.body, {For, Exchange, If, Store}), "for exchange if store");
  EXPECT_EQ(constant_int(ForOp{ops(function, For)[0]}.step()), 256);
}

TEST(SplitOverCluster, LeavesARunningMaximumThatIsLookedAt) {
  const Function function = scheduled("split_over_cluster", kAttention, {.loop_splits = 4});
  EXPECT_FALSE(function.attributes.has("cluster"));
}

// A row takes 28 KiB, and a stage is 24 KiB for each SM.
TEST(PrefetchL2, AsksForTheRowThatIsAStageAhead) {
  const auto prefetched = [](int64_t stages) {
    return print(after(with(prefetch_l2, stages, Target{.num_sms = 14}), kCentreRows));
  };
  EXPECT_THAT(prefetched(0), HasSubstr("l2_ahead=[0,12]"));
  EXPECT_THAT(prefetched(3), HasSubstr("l2_ahead=[0,24]"));
}

TEST(PrefetchL2, LeavesOneStageOrAGridThatRunsAtOnceOrNoReduction) {
  expect_left_alone(with(prefetch_l2, 1, Target{.num_sms = 14}), kCentreRows);
  expect_left_alone(with(prefetch_l2, 0, Target{.num_sms = 132}), kCentreRows);
  expect_left_alone(
      with(prefetch_l2, 0, Target{.num_sms = 14}),
      replaced(kCentreRows, R"(reduce %v {combine="max", dim=0} : f32)", "exp %v : f32[7168]"));
}

TEST(MapGrid, IsPersistentOnlyWithRings) {
  EXPECT_TRUE(scheduled("map_grid", kMatmul).attributes.flag("persistent"));
  EXPECT_FALSE(scheduled("map_grid", kCentreRows).attributes.flag("persistent"));
}

TEST(MapGrid, PairsLongProgramsWithShortOnes) {
  EXPECT_EQ(constant_int(ops(scheduled("map_grid", kAttention), Grid)[0]->operand(0)), 4);
  const std::string even = replaced(kAttention, "for 0, %end", "for 0, 1024");
  EXPECT_EQ(constant_int(ops(scheduled("map_grid", even), Grid)[0]->operand(0)), 8);
}

TEST(MapGrid, CountsItsWayThroughGroupsWhoseSizesAreData) {
  constexpr const char* kGuarded = R"(
    grid 5, 8 { ^(%b: i32, %i: i32)
      %length = load %ids, %b, 0 {dims=[]} : i32
      %is_live = lt %i, %length : bool
      if %is_live {
        store %out, f32(1.0), %b, %i {dims=[]}
        yield
      } {
        yield
      }
    })";
  const auto order_of = [](std::string_view body) {
    const auto pass = with(map_grid, Config{.persistent = true}, Target{});
    return sequence(*after(pass, kernel_with(body)).body, {For, Load, Store});
  };
  EXPECT_EQ(order_of(kGuarded), "for load for store");
  // Its idle programs have an effect too.
  EXPECT_EQ(order_of(replaced(kGuarded,
                              "%is_live =", "store %y, f32(1.0), %b, %i {dims=[]}\n %is_live =")),
            "for load store store");
}

TEST(MapGrid, AsksForTheTrueNumberOfProgramsPast32Bits) {
  const GpuKernel kernel = compile_for_gpu(parse_valid(R"(kernel @k {
    %px = param {alias=0} : ptr<f32>
    %n = param {min=0} : i64
    %x = tensor %px, %n, 1 {wide=1} : tensor<f32>
    grid %n { ^(%i: i64)
      store %x, f32(1.0), %i {dims=[]}
    }
  })"),
                                           {}, gpu_target("sm_90a"));
  std::vector<Scalar> slots(kernel.host.steps.size());
  for (const int64_t programs : Ints{5, INT32_MAX, int64_t{1} << 31, (int64_t{1} << 32) + 5}) {
    kernel.host.run(std::vector{Scalar{}, Scalar::of_int(programs)}, slots);
    EXPECT_EQ(slots[kernel.blocks].as_int(), programs);
  }
}

TEST(MapGrid, RunsEachProgramOnceInAnyOrder) {
  constexpr const char* kCountVisits = R"(
    grid 5, 3, 2 { ^(%i: i32, %j: i32, %k: i32)
      %first = mul %k, 3 : i32
      %column = add %first, %j : i32
      %seen = load %out, %i, %column {dims=[]} : f32
      %more = add %seen, f32(1.0) : f32
      store %out, %more, %i, %column {dims=[]}
    })";
  for (const Config& config :
       {Config{}, {.l2_grouping = 2}, {.loop_order = {1, 0, 2}, .l2_grouping = 4}}) {
    const Function function = checked(with(map_grid, config, Target{}), kCountVisits);
    EXPECT_EQ(grid_of(function)->operands.size(), 1);
  }
}

}  // namespace
}  // namespace tile
