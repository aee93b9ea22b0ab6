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
