#include "codegen/analysis/dependence.h"
#include "codegen/analysis/sharing.h"
#include "codegen/passes/share_loops/split_over_workspace.h"
#include "tests/codegen/gpu_testing.h"
#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

using enum OpKind;

const Target kGpu{.is_gpu = true, .num_sms = 2};

// Each of two programs doubles its half of the columns, 4 rows at a time.
constexpr const char* kDoubleRows = R"(
  grid 2 { ^(%i: i32)
    %column = mul %i, 32 : i32
    store %y, f32(1.0), %i, 0 {dims=[]}
    for 0, 30, 4 { ^(%row: i32)
      %left = sub 30, %row : i32
      %count = min %left, 4 : i32
      %a = load %out, %row, %column, %count, 32 {dims=[0,1]} : f32[4,32]
      %b = add %a, %a : f32[4,32]
      store %out, %b, %row, %column, %count, 32 {dims=[0,1]}
      yield
    }
  })";

TEST(JoinLoops, MakesEachTripAProgram) {
  const Function function = checked(with(join_loops, Config{}, kGpu), kDoubleRows);
  EXPECT_EQ(count_of(function, For), 0);
  EXPECT_EQ(constant_int(grid_of(function)->operand(1)), 8);
}

TEST(JoinLoops, GivesEachProgramSomeTripsWhereFewerWillDo) {
  const std::string longer =
      replaced(replaced(kDoubleRows, "30, 4", "61, 2"), "%left, 4", "%left, 2");
  const Function function = checked(with(join_loops, Config{}, kGpu), replaced(longer, "30", "61"));
  EXPECT_EQ(count_of(function, For), 1);
  EXPECT_EQ(constant_int(grid_of(function)->operand(1)), 16);
}

TEST(JoinLoops, SharesALoopWhoseEndIsData) {
  const std::string loaded = replaced(replaced(kDoubleRows, "30", "%end"), "for 0",
                                      "%end = load %ids, %i, 0 {dims=[]} : i32\n for 0");
  EXPECT_EQ(grid_of(checked(with(join_loops, Config{}, kGpu), loaded))->operands.size(), 2);
}

TEST(JoinLoops, LeavesAFullGridOrTripsThatMeet) {
  const auto pass = with(join_loops, Config{}, kGpu);
  expect_left_alone(pass, kernel_with(replaced(kDoubleRows, "grid 2", "grid 32")));
  expect_left_alone(pass, kernel_with(replaced(kDoubleRows, "%b, %row", "%b, 0")));
  expect_left_alone(pass, kernel_with(replaced(kDoubleRows, "load %out, %row", "load %out, 0")));
  expect_left_alone(pass, kernel_with(replaced(kDoubleRows, "store %y", "store %out")));
}

TEST(SplitOverWorkspace, LeavesTheLoopToOneKernelAndTheStoreToAnother) {
  const auto [parts, parts_config, rest, rest_config, workspaces, slots] =
      split_over_workspace(parse_valid(kAttention), {.loop_splits = 5}, gpu_target("sm_90a"));
  verify(parts);
  verify(rest);
  EXPECT_EQ(constant_int(grid_of(parts)->operand(1)), 5);
  EXPECT_EQ(sequence(*parts.body, {Dot, Store}), "dot dot store store");
  EXPECT_EQ(sequence(*rest.body, {For, Load, Reduce, Exp2, Store}),
            "load load reduce exp2 reduce store");
  EXPECT_EQ(mapped(workspaces, &PartsBuffer::elements), (Ints{128 * 96, 128}));
}

TEST(SplitOverWorkspace, GivesALargeGridFewerParts) {
  const SplitKernel split = split_over_workspace(parse_valid(kAttention), {.loop_splits = 100},
                                                 Target{.is_gpu = true, .num_sms = 3});
  EXPECT_EQ(constant_int(split.slots), 8 * 3);
}

TEST(SplitOverWorkspace, IsForWhatNoClusterCanShare) {
  const auto splits = [](std::string_view text, int64_t parts, std::string_view arch) {
    return splits_over_workspace(parse_valid(text), parts, gpu_target(arch));
  };
  EXPECT_FALSE(splits(kMatmul, 8, "sm_90a"));
  EXPECT_TRUE(splits(kMatmul, 9, "sm_90a"));
  EXPECT_TRUE(splits(kMatmul, 2, "sm_86"));
  EXPECT_TRUE(splits(kAttention, 2, "sm_90a"));
}

TEST(SplitOverWorkspace, LeavesASumThatDependsOnTheOrderOfItsTerms) {
  for (const auto& [from, to] :
       {std::pair{"sub %top, %new_top", "sub %new_top, %top"},
        {"exp2 %drop", "exp %drop"},
        {"arrange %new_top {dims=[0,-1]}", "arrange %top {dims=[0,-1]}"},
        {"arrange %new_top {dims=[0,-1]}", "arrange %new_top {dims=[-1,0]}"},
        {"mul %acc, %factor", "add %acc, %factor"}}) {
    EXPECT_EQ(accumulating_loop(parse_valid(replaced(kAttention, from, to))), nullptr) << to;
  }
}

}  // namespace
}  // namespace tile
