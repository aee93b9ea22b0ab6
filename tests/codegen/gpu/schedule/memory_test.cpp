#include "codegen/ir/access.h"
#include "tests/codegen/gpu_testing.h"
#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

using enum OpKind;

constexpr const char* kMaskedLoad = R"(
  %lanes = iota : i32[32]
  %live = lt %lanes, %m : bool[32]
  %v = load %x, 0, 0, 32, %live {dims=[1]} : f32[32]
  store %out, %v, 0, 0, 32 {dims=[1]})";

TEST(FindBoxes, TurnsAMaskThatEndsABoxIntoItsCount) {
  const Function function = checked(with(find_boxes, Target{}), kMaskedLoad);
  EXPECT_EQ(BoxAccess{ops(function, Load)[0]}.mask(), nullptr);
  EXPECT_EQ(count_of(function, Iota), 0);
}

TEST(FindBoxes, LeavesAnyOtherMask) {
  expect_left_alone(with(find_boxes, Target{}), kernel_with(replaced(kMaskedLoad, "lt %", "ne %")));
}

constexpr const char* kAtomicAdd = R"(
  %lanes = iota : i32[32]
  %v = load %x, 0, 0, 32 {dims=[1]} : f32[32]
  %old = atomic %out, %v, bool(1), 3, %lanes {combine="add", order="relaxed"} : f32[32])";

TEST(FindBoxes, TurnsAnAtomicAddOfABoxIntoAStoreThatAdds) {
  const Function function =
      after(with(find_boxes, Target{.has_tma = true}), kernel_with(kAtomicAdd));
  EXPECT_EQ(count_of(function, Atomic), 0);
  EXPECT_THAT(print(function), HasSubstr("store %out, %v, 3, 0, 32 {adds=1, dims=[1]}"));
}

TEST(FindBoxes, LeavesAnAtomicThatIsReadOrOrderedOrHasNoTma) {
  const auto pass = with(find_boxes, Target{.has_tma = true});
  expect_left_alone(pass, kernel_with(cat(kAtomicAdd, "\n store %y, %old, 0, 0, 32 {dims=[1]}")));
  expect_left_alone(pass, kernel_with(replaced(kAtomicAdd, "relaxed", "release")));
  expect_left_alone(with(find_boxes, Target{}), kernel_with(kAtomicAdd));
}

TEST(RouteOperands, GivesEachLoadOfADotItsOwnRing) {
  const Function function = scheduled("route_operands", kMatmul);
  EXPECT_EQ(sequence(*function.body, {Ring, Load, Fill, Take, Wgmma, Store, TmaStore}),
            "ring ring fill take:a fill take:b wgmma tma_store");
  EXPECT_EQ(function.attributes.integer("threads"), 256);
}

TEST(RouteOperands, FeedsADependentDotFromRegisters) {
  const Function function = scheduled("route_operands", kAttention);
  EXPECT_EQ(count_of(function, Stage), 0);
  EXPECT_TRUE(ops(function, Wgmma)[1]->operand(0)->type.is_tile());
}

TEST(RouteOperands, FillsByThreadsWhereRowsAreMisaligned) {
  const Function function = scheduled("route_operands", replaced(kMatmul, ", multiple_of=8", ""));
  EXPECT_EQ(constant_int(ops(function, Fill)[0]->operands.back()), 0);
  EXPECT_NE(constant_int(ops(function, Fill)[1]->operands.back()), 0);
}

// The product, with the rows of its left operand at these indices.
std::string with_gathered_rows(std::string_view ids) {
  const std::string text = replaced(
      kMatmul, "%k = param",
      "%pi = param {alias=3} : ptr<i32>\n %table = tensor %pi, 4096, 1 : tensor<i32>\n %k = param");
  return replaced(text, "%x = load %a, %row, %step, 128, %count {dims=[0,1]} : bf16[128,64]",
                  cat(ids, R"(
      %rows = arrange %ids {dims=[0,-1]} : i32[128,64]
      %lanes = iota : i32[64]
      %depths = add %lanes, %step : i32[64]
      %columns = arrange %depths {dims=[-1,0]} : i32[128,64]
      %x = gather %a, bool(1), %rows, %columns : bf16[128,64])"));
}

TEST(RouteOperands, GivesGatheredRowsARingAndTheirIndicesToTheProducer) {
  const std::string text =
      with_gathered_rows("%ids = load %table, %row, 128 {dims=[0]} : i32[128]");
  const Function function = scheduled("assign_layouts", text);
  const Op* roles = ops(function, Roles)[0];
  EXPECT_EQ(sequence(roles->body(0), {Load, Gather, Stage, Take}), "take:a take:b");
  EXPECT_EQ(sequence(roles->body(1), {Load, Gather, Convert, Fill}), "load fill fill");
  EXPECT_EQ(ops(function, Ring)[0]->attributes.integer("copy_bytes"), 16);
}

TEST(RouteOperands, LeavesRowsThatFollowFromADot) {
  const std::string text = with_gathered_rows(
      "%best = reduce %acc {combine=\"max\", dim=1} : f32[128]\n %ids = cast %best : i32[128]");
  EXPECT_EQ(sequence(*scheduled("route_operands", text).body, {Gather, Take}), "gather take:b");
}

TEST(RouteOperands, LoadsTheTilesOfAnEpilogueAheadWhileThereIsRoom) {
  const std::string text = replaced(kMatmul, "store %c, %out,", R"(
    %first = load %b, %row, %column, 128, 256 {dims=[0,1]} : bf16[128,256]
    %second = load %b, %column, %row, 128, 256 {dims=[0,1]} : bf16[128,256]
    %all = fma %out, %first, %second : bf16[128,256]
    store %c, %all,)");
  const Function function = scheduled("allocate_shared", replaced(text, "%pb, %k,", "%pb, 4096,"));
  EXPECT_EQ(sequence(ops(function, Roles)[0]->body(0), {Take, Load}), "take:a take:b take:b load");
  EXPECT_EQ(ops(function, Ring)[0]->attributes.integer("stages"), 3);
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

TEST(RouteOperands, AsksTheTargetWhatItHas) {
  const auto on = [](const char* arch) {
    const std::string smaller = replaced(kMatmul, "256", "128");
    return sequence(*scheduled("route_operands", smaller, {}, arch).body,
                    {Ring, Stage, Wgmma, WarpDot, Dot});
  };
  EXPECT_EQ(on("sm_86"), "ring ring warp_dot");
  EXPECT_EQ(on("gfx942"), "stage stage warp_dot");
  EXPECT_EQ(on("gfx1100"), "stage stage dot");
}

// The product, with %live rows of its left operand loaded, and these rows of its result stored.
std::string with_live_rows(std::string_view stored) {
  std::string text = replaced(kMatmul, "%k = param", "%live = param {max=128} : i32\n %k = param");
  text = replaced(text, "%row, %step, 128", "%row, %step, %live");
  return print(
      scheduled("route_operands", replaced(text, "%column, 128", cat("%column, ", stored))));
}

TEST(LoosenRows, MarksALeftOperandWhoseDeadRowsAreNeverStored) {
  const Function function = after(loosen_rows, with_live_rows("%live"));
  EXPECT_TRUE(ops(function, Ring)[0]->attributes.flag("loose_rows"));
  EXPECT_FALSE(ops(function, Ring)[1]->attributes.flag("loose_rows"));
}

TEST(LoosenRows, LetsTmaCopyRowsThatEndInsideTheTensor) {
  const auto by_tma = [](std::string_view stored) {
    const std::string text =
        replaced(with_live_rows(stored), "{min=0, multiple_of=8}", "{min=1, multiple_of=8}");
    return constant_int(ops(after(loosen_rows, text), Fill)[0]->operands.back());
  };
  EXPECT_EQ(by_tma("%live"), 1);
  EXPECT_EQ(by_tma("128"), std::nullopt);
}

TEST(LoosenRows, LeavesDeadRowsThatAreSeen) {
  expect_left_alone(loosen_rows, with_live_rows("128"));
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

constexpr const char* kTwoStagedDots = R"(
  %a = load %x, 0, 0, 32, 32 {dims=[0,1]} : f32[32,32]
  %left = stage %a : shared<f32[32,32]>
  %b = load %y, 0, 0, 32, 32 {dims=[0,1]} : f32[32,32]
  %right = stage %b : shared<f32[32,32]>
  %c = dot %left, %left, %a : f32[32,32]
  %d = dot %left, %right, %c : f32[32,32]
  store %out, %d, 0, 0, 32, 32 {dims=[0,1]})";

TEST(RestageOperands, LoadsAndStagesEachOperandBeforeItsDot) {
  const Function function = after(restage_operands, kernel_with(kTwoStagedDots));
  EXPECT_EQ(sequence(*function.body, {Load, Stage, Dot}),
            "load load stage load stage dot load stage load stage dot");
}

TEST(RestageOperands, LeavesOperandsThatHaveRings) {
  expect_left_alone(restage_operands, print(scheduled("route_operands", kMatmul)));
}

TEST(PrefetchOperands, LoadsTheNextTilesWhileTheDotRuns) {
  const Function function = scheduled("insert_barriers", kMatmul, {}, "gfx942");
  EXPECT_EQ(sequence(loop_around(function, WarpDot), {Barrier, Load, Stage, WarpDot}),
            "barrier stage stage load load barrier warp_dot");
}

TEST(PrefetchOperands, LeavesOperandsThatHaveRings) {
  expect_left_alone(prefetch_operands, print(scheduled("split_roles", kMatmul)));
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

TEST(AllocateShared, GivesUpATmaStoreForASecondStage) {
  const Function function = scheduled("allocate_shared", replaced(kMatmul, "64", "144"));
  EXPECT_EQ(ops(function, Ring)[0]->attributes.integer("stages"), 2);
  EXPECT_EQ(sequence(*function.body, {Store, TmaStore}), "store");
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

TEST(PipelineCopies, LeavesRingsToTheirProducer) {
  expect_left_alone(pipeline_copies, print(scheduled("allocate_shared", kMatmul)));
}

std::string followers(std::string_view text, const Config& config = {}) {
  const Function function = scheduled("share_barriers", text, config);
  return join(ops(function, Ring), "", [](const Op* ring) {
    return ring->attributes.flag("follows") ? ring->result()->name.substr(0, 1) : "-";
  });
}

TEST(ShareBarriers, JoinsTheOperandsOfOneDot) { EXPECT_EQ(followers(kMatmul), "-b"); }

TEST(ShareBarriers, LeavesRingsThatAreFreedAtOtherTimesOrByOtherBlocks) {
  EXPECT_EQ(followers(kAttention), "---");
  EXPECT_EQ(followers(kAttention, {.lag = false}), "---");
  EXPECT_EQ(followers(kMatmul, {.multicast = 2}), "--");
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

constexpr const char* kReadBack = R"(
  %v = load %x, 0, 0, 32 {dims=[1]} : f32[32]
  store %out, %v, 0, 0, 32 {dims=[1]}
  %w = load %out, 0, 1, 32 {dims=[1]} : f32[32]
  store %y, %w, 0, 0, 32 {dims=[1]})";

TEST(OrderAccesses, PutsABarrierBeforeALoadOfWhatWasStored) {
  EXPECT_EQ(sequence(*after(order_accesses, kernel_with(kReadBack)).body, {Load, Store, Barrier}),
            "load store barrier load store");
}

TEST(OrderAccesses, LeavesAccessesToDifferentTensors) {
  expect_left_alone(order_accesses, kernel_with(replaced(kReadBack, "load %out", "load %x")));
}

}  // namespace
}  // namespace tile
