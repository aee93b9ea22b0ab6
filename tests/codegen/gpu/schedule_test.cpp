#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/layout/warp_dots.h"
#include "codegen/ir/access.h"
#include "tests/codegen/gpu_testing.h"

namespace tile {
namespace {

using enum OpKind;

std::vector<Op*> ops(const Function& function, OpKind kind) {
  return find_all(*function.body, kind);
}

// The innermost loop around the first op of this kind that is in one.
const Block& loop_around(const Function& function, OpKind kind) {
  for (const Op* loop : ops(function, For)) {
    const bool innermost = find_all(loop->body(), For).empty();
    if (innermost && !find_all(loop->body(), kind).empty()) return loop->body();
  }
  throw std::logic_error("no such loop");
}

TEST(RouteOperands, GivesEachLoadOfADotItsOwnRing) {
  const Function function = scheduled("route_operands", kMatmul);
  EXPECT_EQ(sequence(*function.body, {Ring, Load, Fill, Take, Mma, Store, TmaStore}),
            "ring ring fill take:a fill take:b mma tma_store");
  EXPECT_EQ(function.attributes.integer("threads"), 256);
}

TEST(RouteOperands, FeedsADependentDotFromRegisters) {
  const Function function = scheduled("route_operands", kAttention);
  EXPECT_EQ(count_of(function, Stage), 0);
  EXPECT_TRUE(ops(function, Mma)[1]->operand(0)->type.is_tile());
}

TEST(RouteOperands, FillsByThreadsWhereRowsAreMisaligned) {
  const Function function = scheduled("route_operands", replaced(kMatmul, ", multiple_of=8", ""));
  EXPECT_EQ(constant_int(ops(function, Fill)[0]->operands.back()), 0);
  EXPECT_NE(constant_int(ops(function, Fill)[1]->operands.back()), 0);
}

TEST(RouteOperands, DoesNotRunAheadOfItsOwnStores) {
  const Function function = scheduled("route_operands", replaced(kMatmul, "alias=2", "alias=0"));
  EXPECT_EQ(sequence(*function.body, {Load, Take, Store, TmaStore}), "load take:b store");
}

TEST(RouteOperands, FetchesNothingAheadOfAnAcquire) {
  const std::string waits = replaced(
      replaced(
          kMatmul, "%k = param",
          "%pf = param {alias=3} : ptr<i32>\n %flag = tensor %pf, 1, 1 : tensor<i32>\n %k = param"),
      "%left = sub",
      "%seen = atomic %flag, 0, bool(1), 0 {combine=\"add\", order=\"acquire\"} : i32\n %left = "
      "sub");
  for (const char* arch : {"sm_90a", "sm_80", "gfx942"}) {
    const Function function = scheduled("pipeline_copies", waits, {}, arch);
    EXPECT_EQ(sequence(*function.body, {Fill, Atomic, Load}), "atomic load load") << arch;
  }
}

TEST(SelectUnits, KeepsSumsOfFloat8Short) {
  const std::string narrow = replaced(replaced(kMatmul, "bf16", "f8e4m3"), "256", "128");
  EXPECT_EQ(constant_number(ops(scheduled("select_units", narrow), Mma)[0]->operand(2)), 0.0);
  const Function deep = scheduled("select_units", replaced(narrow, "64", "256"));
  EXPECT_EQ(ops(deep, Mma)[0]->operand(0)->dtype(), DType::F16);
}

TEST(RouteOperands, AsksTheTargetWhatItHas) {
  const auto on = [](const char* arch) {
    const std::string smaller = replaced(kMatmul, "256", "128");
    return sequence(*scheduled("route_operands", smaller, {}, arch).body,
                    {Ring, Stage, Mma, WarpDot, Dot});
  };
  EXPECT_EQ(on("sm_86"), "ring ring warp_dot");
  EXPECT_EQ(on("gfx942"), "stage stage warp_dot");
  EXPECT_EQ(on("gfx1100"), "stage stage dot");
}

TEST(PipelineCopies, StartsTheOnlyOtherTileBeforeTheDot) {
  const Function function = scheduled("insert_barriers", kMatmul, {.num_stages = 2}, "sm_80");
  EXPECT_EQ(sequence(loop_around(function, WarpDot), {Barrier, Fill, WarpDot}),
            "barrier fill fill warp_dot");
}

TEST(PipelineCopies, StartsLaterTilesBehindTheDotWithOneBarrierInATrip) {
  const Function function = scheduled("insert_barriers", kMatmul, {.num_stages = 3}, "sm_80");
  const Block& body = loop_around(function, WarpDot);
  EXPECT_EQ(sequence(body, {AwaitCopies, Barrier, Fill, CommitCopies, WarpDot}),
            "await_copies barrier warp_dot fill fill commit_copies");
  EXPECT_EQ(find_all(body, AwaitCopies)[0]->attributes.integer("leave"), 1);
}

TEST(PrefetchOperands, LoadsTheNextTilesWhileTheDotRuns) {
  const Function function = scheduled("insert_barriers", kMatmul, {}, "gfx942");
  EXPECT_EQ(sequence(loop_around(function, WarpDot), {Barrier, Load, Stage, WarpDot}),
            "barrier stage stage load load barrier warp_dot");
}

TEST(AssignLayouts, ChainsWarpDotsInRegisters) {
  for (const char* arch : {"sm_80", "gfx942"}) {
    const Function function = scheduled("assign_layouts", kAttention, {}, arch);
    EXPECT_EQ(count_of(function, Convert), 0) << arch;
    EXPECT_TRUE(ops(function, WarpDot)[1]->operand(0)->type.is_tile()) << arch;
  }
}

TEST(SelectUnits, GivesWarpsSquaresUnlessRowsAreWorkedOn) {
  const auto split = [](const std::string& text) {
    const Function function = scheduled("select_units", text, {.num_warps = 8}, "sm_80");
    const WarpSplit warps =
        tile::WarpDot(ops(function, WarpDot)[0], 256, gpu_target("sm_80")).warps;
    return Ints{warps.rows, warps.columns};
  };
  EXPECT_EQ(split(kMatmul), (Ints{2, 4}));
  EXPECT_EQ(split(kAttention), (Ints{8, 1}));
}

TEST(LagDots, LeavesAPlainAccumulationAlone) {
  EXPECT_EQ(count_of(scheduled("lag_dots", kMatmul), Mma), 1);
}

TEST(LagDots, IssuesBothDotsBeforeTheSoftmax) {
  const Function function = scheduled("lag_dots", kAttention);
  EXPECT_EQ(sequence(*function.body, {Take, Mma, Reduce, For}),
            "take:q take:k mma reduce for take:k mma take:v mma reduce take:v mma");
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

TEST(SplitOverCluster, SumsThePartsBeforeTheFirstBlockStores) {
  const Function function = scheduled("split_over_cluster", kMatmul, {.loop_splits = 4});
  EXPECT_EQ(sequence(*function.body, {For, Exchange, If, Store}), "for exchange if store");
  EXPECT_EQ(constant_int(ForOp{ops(function, For)[0]}.step()), 256);
}

TEST(SplitOverCluster, LeavesARunningMaximumThatIsLookedAt) {
  const Function function = scheduled("split_over_cluster", kAttention, {.loop_splits = 4});
  EXPECT_FALSE(function.attributes.has("cluster"));
}

TEST(MulticastFills, SharesTheLargerOperand) {
  const Function function = scheduled("multicast_fills", kMatmul, {.multicast = 2});
  EXPECT_EQ(function.attributes.integer("cluster_dim"), 0);
  EXPECT_FALSE(ops(function, Ring)[0]->attributes.flag("multicast"));
  EXPECT_TRUE(ops(function, Ring)[1]->attributes.flag("multicast"));
}

TEST(MulticastFills, NeedsLoopsOfOneLength) {
  const Function function = scheduled("multicast_fills", kAttention, {.multicast = 2});
  EXPECT_FALSE(function.attributes.has("cluster"));
}

TEST(PingPong, HoldsOneTurnForBothDotsOfALaggedLoop) {
  const Function function = scheduled("ping_pong", kAttention, {.turns = true});
  const std::vector<Op*> dots = find_all(loop_around(function, Mma), Mma);
  EXPECT_TRUE(dots[0]->attributes.flag("ping_pong_waits") &&
              !dots[0]->attributes.flag("ping_pong_arrives"));
  EXPECT_TRUE(dots[1]->attributes.flag("ping_pong_arrives") &&
              !dots[1]->attributes.flag("ping_pong_waits"));
}

TEST(SplitRoles, LeavesTheProducerNothingButFills) {
  const Function function = scheduled("split_roles", kAttention);
  const Op* roles = ops(function, Roles)[0];
  EXPECT_EQ(sequence(roles->body(0), {Fill}), "");
  EXPECT_EQ(sequence(roles->body(1), {Fill, Take, Mma, Reduce, TmaStore}),
            "fill fill fill fill fill");
}

TEST(Layouts, NeedNoPowerOfTwo) {
  const auto text = [](const Shape& shape, const Layout& layout) {
    return print(Type{TypeKind::Tile, DType::F32, shape, layout});
  };
  EXPECT_EQ(text({128, 176}, accumulator_layout({128, 176}, 256)),
            "f32[128,176](t8*4 r2*2 t8*32, r2*1 t4*1 r22*4)");
  EXPECT_EQ(text({7168}, coalesced_layout({7168}, 0, 8, 128, 32)), "f32[7168](r8*1 t128*1 r7*8)");
}

TEST(Layouts, KeepARowInOneWarpIfThereAreRowsEnough) {
  EXPECT_EQ(warps_along(coalesced_layout({4, 1024}, 1, 8, 128, 32), 1, 32), 1);
  EXPECT_EQ(warps_along(coalesced_layout({2, 1024}, 1, 8, 128, 32), 1, 32), 2);
}

TEST(AssignLayouts, ConvertsNothingInAttention) {
  EXPECT_EQ(count_of(scheduled("assign_layouts", kAttention), Convert), 0);
}

TEST(AssignLayouts, TransposesThroughSharedMemory) {
  const Function function = scheduled("assign_layouts", R"(kernel @transpose {
    %px = param {alias=0, align=16} : ptr<f32>
    %py = param {alias=1, align=16} : ptr<f32>
    %x = tensor %px, 64, 64, 64, 1 : tensor<f32>
    %y = tensor %py, 64, 64, 1, 64 : tensor<f32>
    grid 1 { ^(%i: i32)
      %v = load %x, 0, 0, 64, 64 {dims=[0,1]} : f32[64,64]
      store %y, %v, 0, 0, 64, 64 {dims=[0,1]}
    }
  })");
  EXPECT_EQ(count_of(function, Convert), 1);
}

TEST(AllocateShared, TakesAsManyStagesAsFit) {
  Config config;
  config.num_stages = 7;
  const Function function = scheduled("allocate_shared", kMatmul, config);
  EXPECT_EQ(ops(function, Ring)[0]->attributes.integer("stages"), 4);
  EXPECT_LE(function.attributes.integer("shared_bytes"), 232448);
}

TEST(AllocateShared, SaysWhatDoesNotFit) {
  const std::string deep =
      replaced(replaced(replaced(kMatmul, ", 64", ", 512"), ",64]", ",512]"), "[64,", "[512,");
  EXPECT_THAT([&] { scheduled("allocate_shared", deep); },
              testing::ThrowsMessage<UserError>(testing::AllOf(
                  HasSubstr("needs 393216 bytes"), HasSubstr("has 232448"),
                  HasSubstr("Lower the block_sizes"), HasSubstr("bf16[512,256] on line 17"))));
}

TEST(PlaceAwaits, LetsAnAccumulationRunOneIterationAhead) {
  const Function function = scheduled("place_awaits", kMatmul);
  EXPECT_EQ(sequence(*function.body, {Take, Mma, Await, Release}),
            "take:a take:b mma await1 release:a release:b await0 release:a release:b");
}

TEST(PlaceAwaits, WaitsAtOnceWithOneStage) {
  Config config;
  config.num_stages = 1;
  EXPECT_EQ(sequence(*scheduled("place_awaits", kMatmul, config).body, {Mma, Await, Release}),
            "mma await0 release:a release:b");
}

TEST(PlaceAwaits, RunsTheSoftmaxBesideTheSecondDot) {
  const Function function = scheduled("place_awaits", kAttention);
  EXPECT_EQ(sequence(loop_around(function, Mma), {Take, Mma, Await, Release, Reduce}),
            "take:k mma take:v mma await1 release:k reduce await0 release:v");
}

TEST(InsertBarriers, AddsNoneToARowKernel) {
  EXPECT_EQ(count_of(scheduled("insert_barriers", kCentreRows), Barrier), 0);
}

TEST(InsertBarriers, ProtectsSharedMemoryThatALoopReuses) {
  Config config;
  config.persistent = true;
  EXPECT_EQ(sequence(*scheduled("insert_barriers", kCentreRows, config).body, {Barrier, Reduce}),
            "barrier reduce");
}

TEST(InsertBarriers, OrdersTheStoresOfALoopOnlyIfTheyOverlap) {
  const std::string apart = R"(kernel @k {
    %px = param {alias=0} : ptr<f32>
    %x = tensor %px, 8192, 1 : tensor<f32>
    grid 1 { ^(%i: i32)
      for 0, 4096, 512 { ^(%j: i32)
        %ones = constant {value=1.0} : f32[512]
        store %x, %ones, %j, 512 {dims=[0]}
        yield
      }
    }
  })";
  EXPECT_EQ(count_of(scheduled("insert_barriers", apart), Barrier), 0);
  EXPECT_EQ(
      count_of(scheduled("insert_barriers", replaced(apart, "4096, 512", "4096, 500")), Barrier),
      1);
}

TEST(InsertBarriers, LetsOneThreadAcquireAndReleaseForAll) {
  const std::string handshake = R"(kernel @k {
    %px = param {alias=0} : ptr<f32>
    %py = param {alias=1} : ptr<f32>
    %pflag = param {alias=2} : ptr<i32>
    %x = tensor %px, 1024, 1 : tensor<f32>
    %y = tensor %py, 1024, 1 : tensor<f32>
    %flag = tensor %pflag, 2, 1 : tensor<i32>
    grid 1 { ^(%i: i32)
      %a = atomic %flag, 1, bool(1), 0 {combine="add", order="acquire"} : i32
      %v = load %x, 0, 1024 {dims=[0]} : f32[1024]
      store %y, %v, 0, 1024 {dims=[0]}
      %b = atomic %flag, 1, bool(1), 1 {combine="add", order="release"} : i32
    }
  })";
  EXPECT_EQ(sequence(*scheduled("insert_barriers", handshake).body, {Atomic, Load, Store, Barrier}),
            "atomic barrier load store barrier atomic");
}

TEST(InsertBarriers, OrdersAccessesToOneTensor) {
  const std::string in_place =
      replaced(replaced(kCentreRows, "alias=1", "alias=0"), "%v, %top", "%v, f32(1.0)");
  EXPECT_EQ(sequence(*scheduled("insert_barriers", in_place).body, {Load, Barrier, Store}),
            "load barrier store");
}

}  // namespace
}  // namespace tile
