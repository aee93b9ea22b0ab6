#include "codegen/pipeline.h"
#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

// Two programs, each with %v: three rows of %m columns of %x.
Function over_rows(std::string_view body) {
  return parse_valid(kernel_with(cat(R"(
    grid 2 { ^(%g: i32)
      %top = mul %g, 3 : i32
      %v = load %x, %top, 0, 3, %m {dims=[0,1]} : f32[rows,row]
    )",
                                     body, "\n}"),
                                 R"(
    axis rows {size=3}
    axis row {reduction_slot=0, size=32, whole=1}
    axis same {size=32, whole=1})"));
}

// Rolls, checks the results with and without added lanes, and counts the loops.
size_t loops_after_rolling(std::string_view body) {
  const Function traced = over_rows(body);
  Function rolled = clone(traced);
  roll_rows(rolled, {.reduction_loops = {5}});
  verify(rolled);
  EXPECT_EQ(can_roll(traced, 1), rolled.axes[1].attributes.integer("size") == 5);
  for (const int64_t extra : {0, 3}) {
    Function function = bound(rolled, {}, extra);
    simplify(function);
    expect_same_at_all_sizes(bound(traced, {}), function, 1e-5);
  }
  return count_of(rolled, OpKind::For);
}

constexpr std::string_view kSoftmax = R"(
  %low = mask %v, %m {dim=1, fill=-inf} : f32[rows,row]
  %top_value = reduce %low {combine="max", dim=1} : f32[rows]
  %peak = arrange %top_value {dims=[0,-1]} : f32[rows,row]
  %d = sub %v, %peak : f32[rows,row]
  %e = exp %d : f32[rows,row]
  %live = mask %e, %m {dim=1, fill=0.0} : f32[rows,row]
  %sum = reduce %live {combine="add", dim=1} : f32[rows]
  %total = arrange %sum {dims=[0,-1]} : f32[rows,row]
  %p = div %e, %total : f32[rows,row]
)";

TEST(RollRows, WalksSoftmaxTwice) {
  EXPECT_EQ(loops_after_rolling(cat(kSoftmax, "store %out, %p, %top, 0, 3, %m {dims=[0,1]}")), 2);
}

TEST(RollRows, TakesOnlyARisingExponentialOfTheSameRowOnline) {
  const auto loops_with = [](std::string_view exponential) {
    std::string body = cat(kSoftmax, "store %out, %p, %top, 0, 3, %m {dims=[0,1]}");
    constexpr std::string_view kPlain = "%e = exp %d";
    return loops_after_rolling(body.replace(body.find(kPlain), kPlain.size(), exponential));
  };
  const auto scaled_by = [](const char* rate) {
    return cat("%rate = constant {value=", rate,
               "} : f32\n %s = mul %d, %rate : f32[rows,row]\n %e = exp2 %s");
  };
  EXPECT_EQ(loops_with(scaled_by("0.25")), 2);
  EXPECT_EQ(loops_with(scaled_by("-0.25")), 3);
  EXPECT_EQ(loops_with(R"(
    %w = neg %v : f32[rows,row]
    %s = sub %w, %peak : f32[rows,row]
    %e = exp %s)"),
            3);
}

TEST(RollRows, ChecksAnAssertionByChunksBeforeLaterStores) {
  EXPECT_EQ(loops_after_rolling(R"(
    %i = iota : i32[row]
    %small = lt %i, %m : bool[row]
    %holds = mask %small, %m {dim=0, fill=1} : bool[row]
    assert %holds {message="too far"}
    store %out, %v, %top, 0, 3, %m {dims=[0,1]})"),
            2);
}

TEST(RollRows, HoldsWholeOnlyWhatIsPickedFrom) {
  EXPECT_EQ(loops_after_rolling(R"(
    %i = load %ids, %top, 0, 3, %m {dims=[0,1]} : i32[rows,row]
    %p = pick %v, 1, %i : f32[rows,row]
    store %out, %p, %top, 0, 3, %m {dims=[0,1]})"),
            0);
  EXPECT_EQ(loops_after_rolling(R"(
    %i = load %ids, %top, 0, 3, %m {dims=[0,1]} : i32[rows,row]
    %j = and %i, 1 : i32[rows,row]
    %table = load %y, 0, 0, 3 {dims=[1]} : f32[rows]
    %p = pick %table, %j : f32[rows,row]
    store %out, %p, %top, 0, 3, %m {dims=[0,1]})"),
            1);
}

TEST(RollRows, StoresInPlace) {
  EXPECT_EQ(loops_after_rolling(cat(kSoftmax, "store %x, %p, %top, 0, 3, %m {dims=[0,1]}")), 2);
}

TEST(RollRows, SharesALoopAmongReductionsOfOneRound) {
  EXPECT_EQ(loops_after_rolling(R"(
    %live = mask %v, %m {dim=1, fill=0.0} : f32[rows,row]
    %sum = reduce %live {combine="add", dim=1} : f32[rows]
    %mean = div %sum, f32(8.0) : f32[rows]
    %square = mul %v, %v : f32[rows,row]
    %squares = mask %square, %m {dim=1, fill=0.0} : f32[rows,row]
    %power = reduce %squares {combine="add", dim=1} : f32[rows]
    %scale = add %power, %mean : f32[rows]
    %spread = arrange %scale {dims=[0,-1]} : f32[rows,row]
    %w = load %y, 0, 1, %m {dims=[1]} : f32[same]
    %weight = arrange %w {dims=[-1,0]} : f32[rows,row]
    %r = fma %v, %spread, %weight : f32[rows,row]
    store %out, %r, %top, 0, 3, %m {dims=[0,1]})"),
            2);
}

TEST(RollRows, LeavesAGatherOfLabelsOutside) {
  EXPECT_EQ(loops_after_rolling(cat(kSoftmax, R"(
    %label = load %ids, 0, %top, 3 {dims=[1]} : i32[rows]
    %lane = iota : i32[rows]
    %valid = lt %lane, 3 : bool[rows]
    %picked = gather %x, %valid, %lane, %label : f32[rows]
    %loss = sub %sum, %picked : f32[rows]
    store %out, %loss, 0, %top, 3 {dims=[1]})")),
            1);
}

TEST(RollRows, ShiftsIndicesAndCountsEachLaneOnce) {
  EXPECT_EQ(loops_after_rolling(R"(
    %i = iota : i32[row]
    %live = lt %i, %m : bool[row]
    %size = block_size {axis=1} : i32
    %back = sub %size, %i : i32[row]
    %w = gather %y, %live, 0, %back : f32[row]
    %old = atomic %out, %w, %live, %g, %i {combine="add", order="relaxed"} : f32[row])"),
            1);
}

TEST(RollRows, AccumulatesADot) {
  EXPECT_EQ(loops_after_rolling(R"(
    %a = mask %v, %m {dim=1, fill=0.0} : f32[rows,row]
    %b = load %y, 0, 0, %m, 3 {dims=[0,1]} : f32[row,rows]
    %acc = load %y, 9, 9, 3, 3 {dims=[0,1]} : f32[rows,rows]
    %c = dot %a, %b, %acc : f32[rows,rows]
    store %out, %c, %top, 0, 3, 3 {dims=[0,1]})"),
            1);
}

TEST(RollRows, ComputesOuterRowsAgainInsideALoop) {
  EXPECT_EQ(loops_after_rolling(R"(
    for 0, 12, 6 { ^(%j: i32)
      %at = add %top, %j : i32
      store %out, %v, %at, 0, 3, %m {dims=[0,1]}
      yield
    })"),
            2);
}

TEST(RollRows, KeepsTheOrderOfAliasingAccesses) {
  EXPECT_EQ(loops_after_rolling(R"(
    store %out, %v, %top, 0, 3, %m {dims=[0,1]}
    store %x, f32(9.0), %top, 0 {dims=[]}
    %again = load %out, %top, 1, 3, %m {dims=[0,1]} : f32[rows,row]
    store %y, %again, %top, 0, 3, %m {dims=[0,1]})"),
            2);
}

TEST(RollRows, NeverReloadsWhatMayHaveChanged) {
  for (const char* body : {
           "store %x, %v, %top, 1, 3, %m {dims=[0,1]}",
           "store %x, f32(9.0), %top, 0 {dims=[]}\n store %out, %v, %top, 0, 3, %m {dims=[0,1]}",
           R"(%w = add %v, f32(1.0) : f32[rows,row]
              store %x, %w, %top, 0, 3, %m {dims=[0,1]}
              store %out, %v, %top, 0, 3, %m {dims=[0,1]})",
       }) {
    EXPECT_EQ(loops_after_rolling(body), 0) << body;
  }
}

TEST(RollRows, LeavesACarriedRowWhole) {
  EXPECT_FALSE(can_roll(over_rows(R"(
    %r = for 0, 3, 1, %v : f32[rows,row] { ^(%j: i32, %c: f32[rows,row])
      %next = mul %c, %c : f32[rows,row]
      yield %next
    }
    store %out, %r, %top, 0, 3, %m {dims=[0,1]})"),
                        1));
}

TEST(Specialize, ShowsEachPassAndLeavesItsInputAlone) {
  const Function traced = over_rows(cat(kSoftmax, "store %out, %p, %top, 0, 3, %m {dims=[0,1]}"));
  const std::string before = print(traced);
  std::string passes;
  const auto observe = [&](std::string_view pass, const Function&) { passes += cat(pass, " "); };
  const Function function = specialize(traced, {.reduction_loops = {8}}, Target{}, observe);
  EXPECT_EQ(passes,
            "roll_rows join_loops bind_config simplify drop_unit_dims widen_arithmetic simplify ");
  EXPECT_EQ(print(traced), before);
  expect_same_at_all_sizes(bound(traced, {}), function, 1e-5);
}

}  // namespace
}  // namespace tile
