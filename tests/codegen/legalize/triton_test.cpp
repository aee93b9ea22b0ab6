#include "codegen/legalize/triton/choices.h"
#include "codegen/legalize/triton/passes.h"
#include "tests/codegen/gpu_testing.h"
#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

using enum OpKind;

TEST(WidenFloat8Dots, GivesF16OperandsToAUnitThatTakesNoFloat8) {
  const Function function =
      after(with(widen_float8_dots, triton_target("sm_80")), replaced(kMatmul, "bf16", "f8e4m3"));
  for (const size_t i : {0, 1}) EXPECT_EQ(ops(function, Dot)[0]->operand(i)->dtype(), DType::F16);
}

TEST(WidenFloat8Dots, LeavesThoseThatTheUnitTakes) {
  expect_left_alone(with(widen_float8_dots, triton_target("sm_89")),
                    replaced(kMatmul, "bf16", "f8e4m3"));
}

constexpr const char* kTwoWalks = R"(
  grid 1 { ^(%g: i32)
    for 0, 64, 16 { ^(%i: i32)
      %v = load %x, 0, %i, 16 {dims=[1]} : f32[16]
      store %out, %v, 0, %i, 16 {dims=[1]}
      yield
    }
    for 0, 64, 16 { ^(%j: i32)
      %w = load %x, 0, %j, 16 {dims=[1]} : f32[16]
      store %out, %w, 1, %j, 16 {dims=[1]}
      yield
    }
  })";

TEST(HintEvictions, KeepsARowUntilItsLastWalk) {
  const Function function = after(hint_evictions, kernel_with(kTwoWalks));
  EXPECT_EQ(ops(function, Load)[0]->attributes.text("eviction"), "evict_last");
  EXPECT_EQ(ops(function, Load)[1]->attributes.text("eviction"), "evict_first");
}

TEST(HintEvictions, LeavesRowsThatAreWalkedOnce) {
  expect_left_alone(hint_evictions,
                    kernel_with(replaced(kTwoWalks, "%w = load %x", "%w = load %y")));
}

TEST(LeaveRoomForTwo, LimitsTheRegistersOfSmallChainedDots) {
  const std::string small = replaced(replaced(kAttention, "96", "64"), "128", "64");
  const auto pass = with(leave_room_for_two, Config{.num_warps = 8}, triton_target("sm_90a"));
  EXPECT_THAT(print(after(pass, small)), HasSubstr("most_registers=128"));
}

TEST(LeaveRoomForTwo, LeavesLargeTilesAndPlainProducts) {
  const auto pass = with(leave_room_for_two, Config{.num_warps = 8}, triton_target("sm_90a"));
  expect_left_alone(pass, kAttention);
  expect_left_alone(pass, replaced(kMatmul, "256", "64"));
}

auto choosing(Indexing indexing, std::string_view arch) {
  return with(choose_blocks, Config{.indexing = value_of(indexing)}, triton_target(arch));
}

TEST(ChooseBlocks, ReplacesCountsByWhereTheLiveLanesEnd) {
  const Function function = after(choosing(Indexing::Descriptor, "sm_90a"), kMatmul);
  const BoxAccess left{ops(function, Load)[0]};
  EXPECT_TRUE(is_block(left));
  EXPECT_EQ(constant_int(left.count(0)), 4096);
  EXPECT_EQ(left.count(1)->name, "k");
}

TEST(ChooseBlocks, LeavesPointersWhereAskedOrWithoutTmaOrMisaligned) {
  expect_left_alone(choosing(Indexing::Pointer, "sm_90a"), kMatmul);
  expect_left_alone(choosing(Indexing::Descriptor, "sm_80"), kMatmul);
  expect_left_alone(choosing(Indexing::Descriptor, "sm_90a"),
                    replaced(kMatmul, "align=16", "align=2"));
}

}  // namespace
}  // namespace tile
