#include "codegen/gpu/survey/schedule.h"

#include "codegen/schedule_for_gpu.h"
#include "codegen/tune/gpu_price.h"
#include "tests/codegen/gpu_testing.h"

namespace tile {
namespace {

using Route = Schedule::Route;

Schedule schedule_of(const std::string& text, std::string_view arch = "sm_90a",
                     const Config& config = {}) {
  const Function function =
      parse_valid(replaced(text, "multiple_of=8", "guess=4096, multiple_of=8"));
  const auto [scheduled, target] = schedule_for_gpu(function, config, gpu_target(arch));
  return read_schedule(scheduled, target);
}

TEST(ReadSchedule, HasTheUnitsTheRingsAndTheRoles) {
  const Schedule schedule = schedule_of(kMatmul);
  EXPECT_EQ(schedule.dots.at(0).unit, Schedule::Unit::Warpgroups);
  EXPECT_EQ(schedule.dots.at(0).routes, (std::array{Route::Ring, Route::Ring}));
  EXPECT_EQ(schedule.threads, 256);
  EXPECT_EQ(schedule.producer_threads, 128);
  EXPECT_EQ(schedule.blocks, 132);
  EXPECT_EQ(schedule.memory_bytes, 3.0 * 4096 * 4096 * 2);
  for (const Schedule::Access& access : schedule.accesses) {
    EXPECT_EQ(access.way, Schedule::Way::Tma);
    EXPECT_EQ(access.stages, access.kind == OpKind::Load ? 4 : 0);
  }
}

TEST(ReadSchedule, CountsEveryProductOfTheBusiestBlock) {
  double products = 0;
  for (const auto& stretch : schedule_of(kMatmul).stretches)
    products += stretch.runs * stretch.work.wgmma;
  EXPECT_EQ(products, 4.0 * 128 * 256 * 4096 * 2);
}

TEST(ReadSchedule, CountsTheRegistersThatALagKeeps) {
  const Schedule lagging = schedule_of(kAttention);
  EXPECT_EQ(lagging.dots.back().routes[0], Route::Registers);
  EXPECT_GT(lagging.registers, 64 + 48 + 32);
  EXPECT_FALSE(lagging.spills());
  EXPECT_LT(schedule_of(kAttention, "sm_90a", {.lag = false}).registers, lagging.registers);
}

TEST(ReadSchedule, FollowsAKernelWhoseRingsDoNotFit) {
  const Schedule schedule = schedule_of(replaced(kAttention, "96", "256"), "sm_86");
  EXPECT_EQ(schedule.dots.at(0).routes[1], Route::Staged);
}

// The bytes that a block asks of L2 for a tile that it stores, and two that it gathers.
double bytes_for_gathers(std::string_view first, std::string_view second) {
  const Schedule schedule = schedule_of(cat(R"(kernel @gathers {
    %px = param {alias=0, align=16} : ptr<f32>
    %pids = param {alias=1, align=16} : ptr<i32>
    %pout = param {alias=2, align=16} : ptr<f32>
    %x = tensor %px, 1000000, 1 : tensor<f32>
    %ids = tensor %pids, 1024, 1 : tensor<i32>
    %out = tensor %pout, 1024000, 1 : tensor<f32>
    grid 1000 { ^(%i: i32)
      %begin = mul %i, 1024 : i32
      %lanes = iota : i32[1024]
      %all = le 0, %i : bool
      %at = add %lanes, %begin : i32[1024]
      %own = mod %at, 1000000 : i32[1024]
      %after = add %own, 1 : i32[1024]
      %next = min %after, 999999 : i32[1024]
      %far = add %own, 50000 : i32[1024]
      %data = load %ids, 0, 1024 {dims=[0]} : i32[1024]
      %a = gather %x, %all, )",
                                            first, " : f32[1024]\n %b = gather %x, %all, ", second,
                                            R"( : f32[1024]
      %sum = add %a, %b : f32[1024]
      store %out, %sum, %begin, 1024 {dims=[0]}
    }
  })"));
  return schedule.stretches.at(0).work.cache_bytes;
}

TEST(ReadSchedule, SeesWhereTheLanesOfAGatherLie) {
  EXPECT_NEAR(bytes_for_gathers("%own", "%far"), 3 * 4096, 64);
  EXPECT_NEAR(bytes_for_gathers("%own", "%next"), 2 * 4096, 64);
  EXPECT_NEAR(bytes_for_gathers("%own", "%data"), 3 * 4096 + 1024 * 32, 64);
}

TEST(Price, ARingOfOneStageWaitsForEachLoad) {
  const Target target = gpu_target("sm_90a");
  const auto price = [&](int64_t stages) {
    return price_of(schedule_of(kMatmul, target.name, {.num_stages = stages}), rates_of(target),
                    target);
  };
  EXPECT_EQ(price(4).limit, "the tensor cores");
  EXPECT_NEAR(price(4).seconds, 180e-6, 30e-6);
  EXPECT_GT(price(1).seconds, 1.4 * price(4).seconds);
}

TEST(NoteSlowDots, SaysWhyADotHasNoMatrixUnit) {
  const auto note_of = [](const std::string& text) {
    const Function function = scheduled("note_slow_dots", text);
    const Op* dot =
        find_all(*function.body, [](Op* op) { return op->is(OpKind::Dot, OpKind::Wgmma); }).at(0);
    return dot->attributes.has("slow") ? dot->attributes.text("slow") : "";
  };
  EXPECT_EQ(note_of(kMatmul), "");
  const std::string doubles =
      replaced(replaced(replaced(kMatmul, "bf16", "f64"), "f32", "f64"), "256", "64");
  EXPECT_THAT(note_of(doubles), HasSubstr("they take no f64"));
}

}  // namespace
}  // namespace tile
