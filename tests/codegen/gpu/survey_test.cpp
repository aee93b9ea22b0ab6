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
