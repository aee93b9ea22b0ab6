#include "codegen/gpu/layout/warp_dots.h"
#include "codegen/ir/access.h"
#include "tests/codegen/gpu_testing.h"
#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

using enum OpKind;

// Its operands take 8 KiB.
constexpr const char* kDeepDot = R"(
  %a = load %x, 0, 0, 16, %m {dims=[0,1]} : f32[16,64]
  %b = load %y, 0, 0, %m, 16 {dims=[0,1]} : f32[64,16]
  %zero = constant {value=0.0} : f32[16,16]
  %c = dot %a, %b, %zero {has_whole_axis=1} : f32[16,16]
  store %out, %c, 0, 0, 16, 16 {dims=[0,1]})";

TEST(SplitDeepDots, LoadsSlicesThatFitInSharedMemory) {
  const Function function = checked(with(split_deep_dots, Target{.shared_bytes = 8192}), kDeepDot);
  EXPECT_EQ(sequence(*function.body, {For, Load, Pick, Dot}), "for load load dot");
  EXPECT_EQ(print(ops(function, Dot)[0]->operand(0)->type), "f32[16,16]");
}

TEST(SplitDeepDots, PicksFromAnOperandWhoseTensorChanges) {
  const Function function = checked(with(split_deep_dots, Target{.shared_bytes = 8192}),
                                    replaced(kDeepDot, "store %out", "store %x"));
  EXPECT_EQ(sequence(*function.body, {For, Load, Pick, Dot}), "load for pick load dot");
}

TEST(SplitDeepDots, LeavesADotThatFitsOrThatAConfigCanShorten) {
  expect_left_alone(with(split_deep_dots, Target{.shared_bytes = 16384}), kernel_with(kDeepDot));
  expect_left_alone(with(split_deep_dots, Target{.shared_bytes = 8192}),
                    kernel_with(replaced(kDeepDot, "{has_whole_axis=1}", "")));
}

constexpr const char* kWideAxis = "axis row {size=512, whole=1}\naxis few {size=16}\n";
constexpr const char* kSquareDot = R"(
  %a = load %x, 0, 0, 16, %m {dims=[0,1]} : f32[few,row]
  %twice = add %a, %a : f32[few,row]
  %b = load %y, 0, 0, %m, %m {dims=[0,1]} : f32[row,row]
  %c = dot %twice, %b, %a : f32[few,row]
  store %out, %c, 0, 0, 16, %m {dims=[0,1]})";

TEST(SeparateDepths, LetsBothAxesRoll) {
  EXPECT_FALSE(can_roll(parse(kernel_with(kSquareDot, kWideAxis)), 0));
  const Function function = after(separate_depths, kernel_with(kSquareDot, kWideAxis));
  EXPECT_EQ(ops(function, Dot)[0]->operand(1)->type.shape,
            (Shape{Dim::of_axis(2), Dim::of_axis(0)}));
  EXPECT_TRUE(can_roll(function, 0) && can_roll(function, 2));
}

TEST(SeparateDepths, LeavesNarrowAxes) {
  expect_left_alone(separate_depths, kernel_with(kSquareDot, replaced(kWideAxis, "512", "64")));
}

constexpr const char* kBatchAxes = "axis heads {size=32, whole=1}\n";
constexpr const char* kBatchedDot = R"(
  %z = tensor %px, 32, 64, 64, 4096, 64, 1 : tensor<f32>
  %w = tensor %pout, 32, 64, 64, 4096, 64, 1 : tensor<f32>
  grid { ^()
    %a = load %z, 0, 0, 0, 32, 64, 64 {dims=[0,1,2]} : f32[heads,64,64]
    %c = dot %a, %a, %a : f32[heads,64,64]
    store %w, %c, 0, 0, 0, 32, 64, 64 {dims=[0,1,2]}
  })";

TEST(SpreadBatches, GivesEachMatrixAProgram) {
  const Function function = after(spread_batches, kernel_with(kBatchedDot, kBatchAxes));
  const Op* grid = ops(function, Grid)[0];
  EXPECT_EQ(constant_int(grid->operands.back()), 32);
  EXPECT_EQ(BoxAccess{ops(function, Store)[0]}.origin(0), grid->body().arguments.back().get());
  EXPECT_EQ(function.axes[0].attributes.integer("size"), 1);
}

TEST(SpreadBatches, LeavesFewMatricesAndThoseThatMeet) {
  expect_left_alone(spread_batches, kernel_with(kBatchedDot, replaced(kBatchAxes, "32", "2")));
  const std::string summed = replaced(kBatchedDot, "store %w", R"(
    %sum = reduce %c {combine="add", dim=0} : f32[64,64]
    store %y, %sum, 0, 0, 64, 64 {dims=[0,1]}
    store %w)");
  expect_left_alone(spread_batches, kernel_with(summed, kBatchAxes));
}

constexpr const char* kGatedDot = R"(
  %g = load %x, 0, 0, 32, 32 {dims=[0,1]} : f32[32,32]
  %gate = exp %g : f32[32,32]
  %sum = add %gate, f32(1.0) : f32[32,32]
  %gated = div %g, %sum : f32[32,32]
  %a = cast %gated : bf16[32,32]
  %c = dot %a, %a, %g : f32[32,32]
  store %out, %c, 0, 0, 32, 32 {dims=[0,1]})";

TEST(ApproximateOperands, MarksTheFactorsOfARoundedOperand) {
  const Function function = after(approximate_operands, kernel_with(kGatedDot));
  EXPECT_TRUE(ops(function, Exp)[0]->attributes.flag("approximate"));
  EXPECT_TRUE(ops(function, Div)[0]->attributes.flag("approximate"));
}

TEST(ApproximateOperands, LeavesDifferencesAndExactDots) {
  const std::string difference = replaced(replaced(kGatedDot, "(1.0)", "(-1.0)"), "div", "mul");
  expect_left_alone(approximate_operands, kernel_with(difference));
  expect_left_alone(approximate_operands,
                    kernel_with(replaced(kGatedDot, "dot %a, %a", "dot %gated, %gated")));
}

TEST(ApproximateOperands, LeavesWhatIsAlsoSeenExactly) {
  const Function function =
      after(approximate_operands,
            kernel_with(replaced(kGatedDot, "store %out, %c", "store %out, %gated")));
  EXPECT_FALSE(ops(function, Exp)[0]->attributes.flag("approximate"));
}

constexpr const char* kShiftedScores = R"(
  %s = load %x, 0, 0, 32, 32 {dims=[0,1]} : f32[32,32]
  %scaled = mul %s, f32(0.25) : f32[32,32]
  %top = reduce %scaled {combine="max", dim=1} : f32[32]
  %spread = arrange %top {dims=[0,-1]} : f32[32,32]
  %shifted = sub %scaled, %spread : f32[32,32]
  %p = exp %shifted {approximate=1} : f32[32,32]
  store %out, %p, 0, 0, 32, 32 {dims=[0,1]})";

TEST(ExpandExponentials, FusesTheScaleAndTheShift) {
  const Function function = after(expand_exponentials, kernel_with(kShiftedScores));
  EXPECT_TRUE(ops(function, Reduce)[0]->operand(0)->defined_by(Load));
  EXPECT_TRUE(ops(function, Exp2)[0]->operand(0)->defined_by(Fma));
}

TEST(ExpandExponentials, LeavesANegativeScaleBeforeTheMaximumAndAnExactExponential) {
  const Function function =
      after(expand_exponentials, kernel_with(replaced(kShiftedScores, "0.25", "-0.25")));
  EXPECT_TRUE(ops(function, Reduce)[0]->operand(0)->defined_by(Mul));
  expect_left_alone(expand_exponentials,
                    kernel_with(replaced(kShiftedScores, "{approximate=1}", "")));
}

constexpr const char* kMaskedDot = R"(
  %a = load %x, 0, 0, %m, 32 {dims=[0,1]} : f32[32,32]
  %turned = arrange %a {dims=[1,0]} : f32[32,32]
  %left = mask %turned, %n {dim=1, fill=0.0} : f32[32,32]
  %b = load %y, 0, 0, 32, 32 {dims=[0,1]} : f32[32,32]
  %zero = constant {value=0.0} : f32[32,32]
  %c = dot %left, %b, %zero : f32[32,32]
  store %out, %c, 0, 0, 32, 32 {dims=[0,1]})";

TEST(ShortenOperands, TurnsAMaskIntoACount) {
  EXPECT_EQ(sequence(*checked(shorten_operands, kMaskedDot).body, {Min, Load, Mask, Dot}),
            "min load load dot");
}

TEST(ShortenOperands, LeavesALoadThatIsSharedOrMayChange) {
  expect_left_alone(shorten_operands, kernel_with(replaced(kMaskedDot, "%left, %b", "%left, %a")));
  expect_left_alone(shorten_operands, kernel_with(replaced(kMaskedDot, "store %out", "store %x")));
}

TEST(SplitFloatDots, TakesSixProductsOfParts) {
  const Function function = checked(with(split_float_dots, gpu_target("sm_80")), kDeepDot, 1e-6);
  EXPECT_EQ(sequence(*function.body, {Dot}), "dot dot dot dot dot dot");
  EXPECT_EQ(print(ops(function, Dot)[0]->operand(0)->type), "bf16[16,64]");
}

TEST(SplitFloatDots, TakesWidenedOperandsAsTheyWere) {
  const Function function = checked(with(split_float_dots, gpu_target("sm_80")), R"(
    %narrow = load %h, 0, 0, 16, %m {dims=[0,1]} : bf16[16,64]
    %a = cast %narrow : f32[16,64]
    %b = arrange %a {dims=[1,0]} : f32[64,16]
    %acc = load %x, 0, 0, 16, 16 {dims=[0,1]} : f32[16,16]
    %c = dot %a, %b, %acc : f32[16,16]
    store %out, %c, 0, 0, 16, 16 {dims=[0,1]})",
                                    1e-6);
  EXPECT_EQ(sequence(*function.body, {Cast, Dot, Add}), "dot add");
}

TEST(SplitFloatDots, LeavesWhatTheUnitTakesOrCouldNotHold) {
  expect_left_alone(with(split_float_dots, gpu_target("gfx942")), kernel_with(kDeepDot));
  Target target = gpu_target("sm_80");
  expect_left_alone(with(split_float_dots, target),
                    kernel_with(replaced(kDeepDot, "has_whole_axis=1", R"(precision="tf32")")));
  target.shared_bytes = 8192;
  EXPECT_EQ(count_of(after(with(split_float_dots, target), kernel_with(kDeepDot)), Dot), 1);
}

TEST(SelectUnits, KeepsSumsOfFloat8Short) {
  const std::string narrow = replaced(replaced(kMatmul, "bf16", "f8e4m3"), "256", "128");
  EXPECT_EQ(constant_number(ops(scheduled("select_units", narrow), Wgmma)[0]->operand(2)), 0.0);
  const Function deep = scheduled("select_units", replaced(narrow, "64", "256"));
  EXPECT_EQ(ops(deep, Wgmma)[0]->operand(0)->dtype(), DType::F16);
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

TEST(SelectUnits, LeavesDoublesToTheCudaCores) {
  const std::string narrow = replaced(replaced(kMatmul, "256", "128"), "f32", "f64");
  const Function function = scheduled("select_units", replaced(narrow, "bf16", "f64"));
  EXPECT_EQ(sequence(*function.body, {Wgmma, WarpDot, Dot}), "dot");
}

TEST(SelectUnits, GivesWarpsWhatOutgrowsTheRegisters) {
  const Function function = scheduled("select_units", replaced(kMatmul, "128", "512"));
  EXPECT_EQ(sequence(*function.body, {Wgmma, WarpDot, Dot}), "warp_dot");
}

// The product in tiles of 128 x 128, with each step's scaled by a vector and by `factor`.
std::string scaled_steps(std::string_view dtype, std::string_view factor) {
  return replaced(
      replaced(replaced(kMatmul, "bf16", dtype), "%next = dot %x, %y, %acc : f32[128,256]",
               cat(R"(
      %part = dot %x, %y, %zero : f32[128,256]
      %lanes = iota : i32[128]
      %scales = cast %lanes : f32[128]
      %by_row = arrange %scales {dims=[0,-1]} : f32[128,256]
      %once = mul %part, %by_row : f32[128,256]
      %factor = )",
                   factor, R"(
      %twice = mul %once, %factor : f32[128,256]
      %next = add %acc, %twice : f32[128,256])")),
      "256", "128");
}

int64_t skipped_products(const std::string& text) {
  return std::ranges::count_if(ops(scheduled("combine_factors", text), Mul),
                               [](const Op* op) { return op->attributes.flag("mostly_idle"); });
}

TEST(CombineFactors, ScalesAProductOfFloat8Once) {
  EXPECT_EQ(skipped_products(scaled_steps("f8e4m3", "cast %step : f32")), 1);
}

TEST(CombineFactors, LeavesExactSumsAndFactorsAlongBothDimensions) {
  EXPECT_EQ(skipped_products(scaled_steps("bf16", "cast %step : f32")), 0);
  EXPECT_EQ(
      skipped_products(scaled_steps("f8e4m3", "arrange %scales {dims=[-1,0]} : f32[128,256]")), 0);
}

std::string swapped_result(std::string_view operands) {
  const std::string text = replaced(
      kMatmul, "%next = dot %x, %y,",
      cat("%u = neg %x : bf16[128,64]\n %v = neg %y : bf16[64,256]\n %next = dot ", operands, ","));
  return print(ops(scheduled("swap_operands", text), Dot)[0]->result()->type);
}

TEST(SwapOperands, PutsTheComputedOneOnTheLeft) {
  EXPECT_EQ(swapped_result("%x, %v"), "f32[256,128]");
}

TEST(SwapOperands, LeavesAComputedLeftOperand) {
  EXPECT_EQ(swapped_result("%u, %y"), "f32[128,256]");
  EXPECT_EQ(swapped_result("%u, %v"), "f32[128,256]");
}

TEST(LagDots, LeavesAPlainAccumulationAlone) {
  EXPECT_EQ(count_of(scheduled("lag_dots", kMatmul), Wgmma), 1);
}

TEST(LagDots, IssuesBothDotsBeforeTheSoftmax) {
  const Function function = scheduled("lag_dots", kAttention);
  EXPECT_EQ(sequence(*function.body, {Take, Wgmma, Reduce, For}),
            "take:q take:k wgmma reduce for take:k wgmma take:v wgmma reduce take:v wgmma");
}

TEST(PlaceAwaits, LetsAnAccumulationRunOneIterationAhead) {
  const Function function = scheduled("place_awaits", kMatmul);
  EXPECT_EQ(sequence(*function.body, {Take, Wgmma, Await, Release}),
            "take:a take:b wgmma await1 release:a release:b await0 release:a release:b");
}

TEST(PlaceAwaits, WaitsAtOnceWithOneStage) {
  Config config;
  config.num_stages = 1;
  EXPECT_EQ(sequence(*scheduled("place_awaits", kMatmul, config).body, {Wgmma, Await, Release}),
            "wgmma await0 release:a release:b");
}

TEST(PlaceAwaits, RunsTheSoftmaxBesideTheSecondDot) {
  const Function function = scheduled("place_awaits", kAttention);
  EXPECT_EQ(sequence(loop_around(function, Wgmma), {Take, Wgmma, Await, Release, Reduce}),
            "take:k wgmma take:v wgmma await1 release:k reduce await0 release:v");
}

}  // namespace
}  // namespace tile
