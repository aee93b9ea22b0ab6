#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

// Sums %v, which `compute` makes from a ragged %a, its lanes %i, and a whole %b.
size_t masks_left(std::string_view compute, std::string_view fill = "0.0") {
  const std::string body =
      cat(R"(
    %count = min %m, 8 : i32
    %i = iota : i32[8]
    %a = load %x, 0, 0, %count {dims=[1]} : f32[8]
    %b = load %y, 0, 0, 8 {dims=[1]} : f32[8]
    )",
          compute, "\n%masked = mask %v, %count {dim=0, fill=", fill, R"(} : f32[8]
    store %out, %masked, 0, 0, 8 {dims=[1]})");
  return count_of(checked(simplify, body), OpKind::Mask);
}

TEST(Simplify, RemovesMasksWherePaddingHoldsTheFill) {
  EXPECT_EQ(masks_left("%v = mul %a, %a : f32[8]"), 0);
  EXPECT_EQ(masks_left("%w = cast %a : bf16[8]\n %v = cast %w : f32[8]"), 0);
  EXPECT_EQ(masks_left("%v = exp %a : f32[8]", "1.0"), 0);
  EXPECT_EQ(masks_left("%w = mask %b, %count {dim=0, fill=-inf} : f32[8]\n %v = exp %w : f32[8]"),
            1);
  EXPECT_EQ(masks_left("%live = lt %i, %count : bool[8]\n %v = gather %x, %live, 0, %i : f32[8]"),
            0);
}

TEST(Simplify, KeepsMasksWherePaddingMayDiffer) {
  EXPECT_EQ(masks_left("%v = mul %a, %b : f32[8]"), 1);  // 0 * inf is NaN.
  EXPECT_EQ(masks_left("%v = exp %a : f32[8]"), 1);
  EXPECT_EQ(masks_left("%v = abs %a : f32[8]", "-inf"), 1);
  EXPECT_EQ(masks_left("%live = le %i, %count : bool[8]\n %v = gather %x, %live, 0, %i : f32[8]"),
            1);
}

TEST(Simplify, RemovesMasksAndComparisonsThatCoverEveryLane) {
  const Function function = checked(simplify, R"(
    %v = load %x, 0, 0, 8 {dims=[1]} : f32[8]
    %count = add %m, 8 : i32
    %masked = mask %v, %count {dim=0, fill=1.0} : f32[8]
    %i = iota : i32[8]
    %live = lt %i, %count : bool[8]
    store %out, %masked, 0, 0, 8, %live {dims=[1]})");
  EXPECT_THAT(print(function), HasSubstr("store %out, %v, 0, 0, 8 {"));
}

TEST(Simplify, LetsAProductOfIndicesWrap) {
  const std::string text = print(checked(simplify, R"(
    grid 8 { ^(%g: i32)
      %origin = mul %g, 8192 : i32
      %lanes = iota : i32[8]
      %index = add %lanes, %origin : i32[8]
      %small = mul %index, 3 : i32[8]
      %large = mul %index, 50000 : i32[8]
      %a = mod %small, 7 : i32[8]
      %b = mod %large, 7 : i32[8]
      store %ids, %a, %g, 0, 8 {dims=[1]}
      store %ids, %b, %g, 8, 8 {dims=[1]}
    })"));
  EXPECT_THAT(text, HasSubstr("%a = rem %small, 7 {natural=1}"));
  EXPECT_THAT(text, HasSubstr("%b = mod %large, 7"));
}

TEST(Simplify, FeedsDotsStraightFromLoadsAndAccumulatesInThem) {
  const std::string text = print(checked(simplify, R"(
    %count = min %m, 8 : i32
    %a = load %x, 0, 0, 4, %count {dims=[0,1]} : f32[4,8]
    %b = load %y, 0, 0, 4, %count {dims=[0,1]} : f32[4,8]
    %t = arrange %b {dims=[1,0]} : f32[8,4]
    %ma = mask %a, %count {dim=1, fill=0.0} : f32[4,8]
    %mt = mask %t, %count {dim=0, fill=0.0} : f32[8,4]
    %zero = constant {value=0.0} : f32[4,4]
    %product = dot %ma, %mt, %zero : f32[4,4]
    %c = load %out, 0, 0, 4, 4 {dims=[0,1]} : f32[4,4]
    %sum = add %c, %product : f32[4,4]
    store %out, %sum, 0, 0, 4, 4 {dims=[0,1]})"));
  EXPECT_THAT(text, HasSubstr("%sum = dot %a, %t, %c"));
}

TEST(Simplify, LeavesADotThatHasAnotherUse) {
  const Function function = checked(simplify, R"(
    %a = load %x, 0, 0, 4, 4 {dims=[0,1]} : f32[4,4]
    %zero = constant {value=0.0} : f32[4,4]
    %product = dot %a, %a, %zero : f32[4,4]
    %sum = add %a, %product : f32[4,4]
    %both = mul %sum, %product : f32[4,4]
    store %out, %both, 0, 0, 4, 4 {dims=[0,1]})");
  EXPECT_EQ(count_of(function, OpKind::Dot), 1);
  EXPECT_EQ(count_of(function, OpKind::Add), 1);
}

TEST(Simplify, MasksATileOnceForItsSumAndItsCast) {
  const Function function = checked(simplify, R"(
    %count = min %m, 8 : i32
    %s = load %x, 0, 0, 4, 8 {dims=[0,1]} : f32[4,8]
    %p = exp %s : f32[4,8]
    %narrow = cast %p : bf16[4,8]
    %turned = arrange %narrow {dims=[1,0]} : bf16[8,4]
    %operand = mask %turned, %count {dim=0, fill=0.0} : bf16[8,4]
    store %h, %operand, 0, 0, 8, 4 {dims=[0,1]}
    %live = mask %p, %count {dim=1, fill=0.0} : f32[4,8]
    %sum = reduce %live {combine="add", dim=1} : f32[4]
    store %out, %sum, 0, 0, 4 {dims=[0]})");
  EXPECT_EQ(count_of(function, OpKind::Mask), 1);
}

TEST(Simplify, ComposesArranges) {
  const std::string text = print(checked(simplify, R"(
    %v = load %x, 0, 0, 4, 8 {dims=[0,1]} : f32[4,8]
    %a = arrange %v {dims=[1,-1,0]} : f32[8,1,4]
    %b = arrange %a {dims=[2,0]} : f32[4,8]
    store %out, %b, 0, 0, 4, 8 {dims=[0,1]})"));
  EXPECT_THAT(text, HasSubstr("store %out, %v"));
}

TEST(Simplify, ComputesBeforeBroadcasting) {
  const std::string text = print(checked(simplify, R"(
    %v = load %x, 0, 0, 4 {dims=[0]} : f32[4]
    %s = load %y, 0, 0 {dims=[]} : f32
    %rows = arrange %v {dims=[0,-1]} : f32[4,8]
    %all = arrange %s {dims=[-1,-1]} : f32[4,8]
    %two = constant {value=2.0} : f32[4,8]
    %scale = mul %all, %two : f32[4,8]
    %e = exp %rows : f32[4,8]
    %scaled = mul %e, %scale : f32[4,8]
    store %out, %scaled, 0, 0, 4, 8 {dims=[0,1]})"));
  EXPECT_THAT(text, HasSubstr("mul %s, f32(2.0) : f32\n"));
  EXPECT_THAT(text, HasSubstr("exp %v : f32[4]"));
  EXPECT_THAT(text, ::testing::ContainsRegex("mul %e[^ ]*, %[^ ]* : f32\\[4\\]"));
}

TEST(Simplify, KeepsLayoutsAndMergesStagesWithinOneBlock) {
  const Function function = after(simplify, kernel_with(R"(
    %v = load %x, 0, 0, 4 {dims=[0]} : f32[4](t4*1)
    %rows = arrange %v {dims=[0,-1]} : f32[4,8](t4*1, r8*1)
    %two = constant {value=2.0} : f32[4,8](t4*1, r8*1)
    %w = mul %rows, %two : f32[4,8](t4*1, r8*1)
    %a = stage %w {inner=1} : shared<f32[4,8]>
    %b = stage %w {inner=1} : shared<f32[4,8]>
    for 0, %m, 1 { ^(%i: i32)
      %c = stage %w {inner=1} : shared<f32[4,8]>
      %first = pick %a, 0, 0 : f32
      %second = pick %b, 0, 0 : f32
      %third = pick %c, 0, 0 : f32
      print bool(1), %first, %second, %third {prefix=""}
      yield
    })"));
  EXPECT_THAT(print(function), HasSubstr("mul %rows, f32(2.0) : f32[4,8](t4*1, r8*1)"));
  EXPECT_EQ(count_of(function, OpKind::Stage), 2);
}

// Gathers with the columns `%i op by`, for lanes %i that count from the multiple of 8 %n.
Function gathered(std::string_view op, std::string_view by, std::string_view mask) {
  return checked(simplify, cat(R"(
    %lanes = iota : i32[8]
    %i = add %lanes, %n : i32[8]
    %j = )",
                               op, " %i, ", by, R"( : i32[8]
    %first = lt %lanes, %m : bool[8]
    %last = lt %m, %lanes : bool[8]
    %v = gather %x, )",
                               mask, R"(, 3, %j : f32[8]
    store %out, %v, 0, 0, 8 {dims=[1]})"));
}

bool gathers_one_element(const Function& function) {
  return ops(function, OpKind::Gather).at(0)->result()->type.is_scalar();
}

TEST(Simplify, LoadsOnceWhatEveryLaneGathers) {
  for (const Function& function :
       {gathered("floordiv", "16", "bool(1)"), gathered("shr", "3", "%first")}) {
    EXPECT_TRUE(gathers_one_element(function));
  }
}

TEST(Simplify, CountsUpRemaindersThatDoNotWrap) {
  for (const Function& function :
       {gathered("mod", "16", "bool(1)"), gathered("and", "15", "bool(1)")}) {
    EXPECT_TRUE(ops(function, OpKind::Gather).at(0)->operands.back()->defined_by(OpKind::Sub));
  }
  EXPECT_EQ(count_of(gathered("mod", "12", "bool(1)"), OpKind::Sub), 0);
}

TEST(Simplify, KeepsGathersWhoseLanesDiffer) {
  EXPECT_FALSE(gathers_one_element(gathered("floordiv", "4", "bool(1)")));
  EXPECT_FALSE(gathers_one_element(gathered("floordiv", "12", "bool(1)")));
  EXPECT_FALSE(gathers_one_element(gathered("floordiv", "16", "%last")));
}

TEST(Simplify, GathersBeforeABroadcast) {
  const Function function = checked(simplify, R"(
    %lanes = iota : i32[8]
    %squares = mul %lanes, %lanes : i32[8]
    %live = lt %lanes, %m : bool[8]
    %rows = arrange %squares {dims=[0,-1]} : i32[8,8]
    %live_rows = arrange %live {dims=[0,-1]} : bool[8,8]
    %live_columns = arrange %live {dims=[-1,0]} : bool[8,8]
    %both = and %live_rows, %live_columns : bool[8,8]
    %v = gather %x, %both, %rows, 5 : f32[8,8]
    store %out, %v, 0, 0, 8, 8 {dims=[0,1]})");
  EXPECT_EQ(ops(function, OpKind::Gather).at(0)->result()->type.rank(), 1);
}

TEST(Simplify, LeavesScheduledOpsAsTheyAre) {
  const Function function = after(simplify, kernel_with(R"(
    %ring = ring {inner=1, stages=2} : ring<bf16[8,8]>
    fill %h, %ring, 0, 0, 8, 8, bool(1) {dims=[0,1]}
    %a = take %ring : shared<bf16[8,8]>
    %zero = constant {value=0.0} : f32[8,8]
    %one = wgmma %a, %a, %zero : pending<f32[8,8]>
    %two = wgmma %a, %a, %zero : pending<f32[8,8]>
    %first = await %one {leave=1} : f32[8,8]
    %second = await %two {leave=0} : f32[8,8]
    release %ring)"));
  EXPECT_THAT(print(function), HasSubstr("8, 8, bool(1)"));
  EXPECT_EQ(count_of(function, OpKind::Wgmma), 2);
}

}  // namespace
}  // namespace tile
