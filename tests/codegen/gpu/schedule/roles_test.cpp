#include "tests/codegen/gpu_testing.h"

namespace tile {
namespace {

using enum OpKind;

TEST(SplitRoles, LeavesTheProducerNothingButFills) {
  const Function function = scheduled("split_roles", kAttention);
  const Op* roles = ops(function, Roles)[0];
  EXPECT_EQ(sequence(roles->body(0), {Fill}), "");
  EXPECT_EQ(sequence(roles->body(1), {Fill, Take, Wgmma, Reduce, TmaStore}),
            "fill fill fill fill fill");
}

TEST(SplitRoles, LeavesWarpsThatFillTheirOwnRings) {
  expect_left_alone(split_roles, print(scheduled("map_grid", kMatmul, {}, "sm_80")));
}

TEST(BudgetRegisters, GivesAProducerThatFollowsIndicesWhatConsumersCanSpare) {
  const auto budget = [](const std::string& text) {
    return scheduled("budget_registers", text).attributes.ints("registers");
  };
  EXPECT_EQ(budget(kMatmul), (Ints{168, 232, 40}));
  std::string indexed = replaced(kMatmul, "  grid", R"(  %pt = param {alias=3} : ptr<i32>
  %table = tensor %pt, 32, 1 : tensor<i32>
  grid)");
  indexed = replaced(indexed, "mul %i, 128 : i32", "load %table, %i {dims=[]} : i32");
  EXPECT_EQ(budget(indexed), (Ints{168, 216, 72}));
}

TEST(BudgetRegisters, LetsTwoBlocksOfOneWarpgroupShareAnSm) {
  const std::string small = replaced(replaced(kMatmul, "128", "64"), "256", "128");
  const auto blocks = [&](int64_t stages) {
    return scheduled("budget_registers", small, {.num_stages = stages})
        .attributes.integer("least_blocks");
  };
  EXPECT_EQ(blocks(0), 2);
  EXPECT_EQ(blocks(8), 1);
}

TEST(BudgetRegisters, LeavesAKernelWithNoProducer) {
  const Target target = gpu_target("sm_80");
  expect_left_alone(with(budget_registers, target),
                    print(scheduled("ping_pong", kMatmul, {}, "sm_80")));
}

TEST(PingPong, HoldsOneTurnForBothDotsOfALaggedLoop) {
  const Function function = scheduled("ping_pong", kAttention, {.ping_pong = true});
  const std::vector<Op*> dots = find_all(loop_around(function, Wgmma), Wgmma);
  EXPECT_TRUE(dots[0]->attributes.flag("ping_pong_waits") &&
              !dots[0]->attributes.flag("ping_pong_arrives"));
  EXPECT_TRUE(dots[1]->attributes.flag("ping_pong_arrives") &&
              !dots[1]->attributes.flag("ping_pong_waits"));
}

TEST(PingPong, LeavesAPlainProductUnlessAskedAndAnyDotIfRefused) {
  expect_left_alone(with(ping_pong, Config{}), print(scheduled("insert_barriers", kMatmul)));
  expect_left_alone(with(ping_pong, Config{.ping_pong = false}),
                    print(scheduled("insert_barriers", kAttention)));
}

}  // namespace
}  // namespace tile
