#include "codegen/ir/access.h"
#include "tests/codegen/gpu_testing.h"
#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

using enum OpKind;

// A copy of rows of this many elements, along a `:` axis that no config has an entry for.
std::string copy_of_rows(int64_t columns) {
  return replaced(R"(kernel @k {
    axis row {size=COLUMNS, whole=1}
    %px = param {alias=0} : ptr<f32>
    %py = param {alias=1} : ptr<f32>
    %x = tensor %px, 4, COLUMNS, COLUMNS, 1 : tensor<f32>
    %y = tensor %py, 4, COLUMNS, COLUMNS, 1 : tensor<f32>
    grid 4 { ^(%i: i32)
      %v = load %x, %i, 0, COLUMNS {dims=[1]} : f32[row]
      store %y, %v, %i, 0, COLUMNS {dims=[1]}
    }
  })",
                  "COLUMNS", cat(columns));
}

TEST(LimitRows, GivesAChunkToARowThatOutgrowsABlock) {
  const Function function =
      after(with(limit_rows, Config{}, gpu_target("sm_90a")), copy_of_rows(32769));
  EXPECT_THAT(print(function), HasSubstr("chunk=8192"));
}

TEST(LimitRows, LeavesARowThatFits) {
  expect_left_alone(with(limit_rows, Config{}, gpu_target("sm_90a")), copy_of_rows(32768));
}

TEST(LimitRows, MarksOnlyTheDotsOverAWholeAxis) {
  const std::string product = kernel_with(R"(
    grid 1 { ^(%i: i32)
      %a = load %x, 0, 0, 16, 64 {dims=[0,1]} : f32[16,depth]
      %b = load %y, 0, 0, 64, 16 {dims=[0,1]} : f32[depth,16]
      %zero = constant {value=0.0} : f32[16,16]
      %c = dot %a, %b, %zero : f32[16,16]
      store %out, %c, 0, 0, 16, 16 {dims=[0,1]}
    })",
                                          "axis depth {size=64, whole=1}");
  const auto pass = with(limit_rows, Config{}, gpu_target("sm_90a"));
  EXPECT_THAT(print(after(pass, product)), HasSubstr("has_whole_axis=1"));
  expect_left_alone(pass, replaced(product, ", whole=1", ""));
}

std::string two_loads(std::string_view between, std::string_view last_load) {
  return cat(R"(
    grid 1 { ^(%program: i32)
      %id = load %ids, 0, 0 {dims=[]} : i32
      %row = and %id, 7 : i32
      )",
             between, "\n%next = add %program, 1 : i32\n%w = load ", last_load,
             R"( {dims=[1]} : f32[8]
      store %out, %w, %row, 8, 8 {dims=[1]}
    })");
}

// Whether the last load starts before the op that waits for the first.
bool is_hoisted(std::string_view between, std::string_view last_load) {
  const Function function = checked(hoist_loads, two_loads(between, last_load));
  const auto is_either = [](const Op* op) { return op->is(Load, And); };
  return find_all(*function.body, is_either).back()->is(And);
}

constexpr const char* kChecksRow = R"(%fits = lt %row, 64 : bool
  assert %fits {message=""})";
constexpr const char* kChecksSize = R"(%fits = lt %m, 64 : bool
  assert %fits {message=""})";
constexpr const char* kWritesY = "store %y, f32(2.0), 1, 0 {dims=[]}";

TEST(HoistLoads, StartsALoadBeforeAWaitThatItDoesNotNeed) {
  EXPECT_TRUE(is_hoisted(kChecksRow, "%x, %next, 0, 8"));
  EXPECT_TRUE(is_hoisted(kWritesY, "%x, %next, 0, 8"));
}

TEST(HoistLoads, LeavesALoadBehindWhatItNeedsAndAStoreToItsTensor) {
  EXPECT_FALSE(is_hoisted(kChecksRow, "%x, %row, 0, 8"));
  EXPECT_FALSE(is_hoisted(kWritesY, "%y, %next, 0, 8"));
}

TEST(HoistLoads, TakesAlongTheChecksThatMayGuardALoad) {
  const Function function = checked(hoist_loads, two_loads(kChecksSize, "%x, %m, 0, 8"));
  const auto is_seen = [](const Op* op) { return op->is(Load, Assert, And); };
  EXPECT_THAT(mapped(find_all(*function.body, is_seen), &Op::kind),
              ::testing::ElementsAre(Load, Assert, Load, And));
}

// Steps %h through the rows of %x from 1 to `end`, or through the rows that `row` names.
std::string recurrence(std::string_view end, std::string_view row = "%t") {
  return cat(R"(
    %zero = constant {value=0.0} : f32[8]
    %last, %id = for 1, )",
             end, R"(, 1, %zero, 0 : f32[8], i32 { ^(%t: i32, %h: f32[8], %at: i32)
      %v = load %x, )",
             row, R"(, 0, 8 {dims=[1]} : f32[8]
      %next = sub %v, %h : f32[8]
      store %out, %next, %t, 0, 8 {dims=[1]}
      yield %next, %t
    }
    store %out, %last, 0, 0, 8 {dims=[1]})");
}

void batch_for_a_warp(Function& function) {
  function.attributes.set("threads", 32);
  batch_trips(function);
}

TEST(BatchTrips, GivesATripTheLoadsOfEightAndTheRestFewer) {
  const Function function = checked(batch_for_a_warp, recurrence("%m"));
  EXPECT_EQ(count_of(function, For), 4);
  EXPECT_EQ(count_of(function, Load), 8 + 4 + 2 + 1);
}

TEST(BatchTrips, TakesRowsInPlaceUnlessATripReadsWhatAnotherWrote) {
  const auto order = [](std::string_view row) {
    const std::string body = replaced(recurrence("%m", row), "%v = load %x", R"(
      %before = sub %t, 1 : i32
      %v = load %out)");
    const auto both = [](Function& function) {
      batch_for_a_warp(function);
      hoist_loads(function);
    };
    return sequence(*checked(both, body).body, {Load, Store});
  };
  EXPECT_THAT(order("%t"), ::testing::StartsWith("load load load load load load load load store"));
  EXPECT_EQ(order("%before"), "load store store");
}

constexpr const char* kThroughMemory = R"(
  for 2, %m, 1 { ^(%t: i32)
    %before = sub %t, 1 : i32
    %old = load %out, %before, 0, 5 {dims=[1]} : f32[8]
    %total = reduce %old {combine="add", dim=0} : f32
    %v = load %x, %t, 0, 8 {dims=[1]} : f32[8]
    %next = sub %v, %total : f32[8]
    store %out, %next, %t, 0, 5 {dims=[1]}
    yield
  }
  store %y, f32(1.0), 0, 0 {dims=[]})";

TEST(ForwardStores, CarriesWhatTheNextTripLoads) {
  const Function function = checked(forward_stores, kThroughMemory);
  EXPECT_EQ(sequence(*function.body, {For, Load, Store}), "load for load store store");
}

TEST(ForwardStores, LeavesAnotherBox) {
  const std::string body = kThroughMemory;
  expect_left_alone(forward_stores, kernel_with(replaced(body, "sub %t, 1", "sub %t, 2")));
  expect_left_alone(forward_stores, kernel_with(replaced(body, "%before, 0, 5", "%before, 0, 6")));
}

TEST(BatchTrips, UnrollsAShortLoop) {
  const Function function = checked(batch_for_a_warp, recurrence("6"));
  EXPECT_EQ(count_of(function, For), 0);
  EXPECT_EQ(count_of(function, Load), 5);
}

TEST(BatchTrips, LeavesALoopWhoseLoadsWaitForTheTripBefore) {
  EXPECT_EQ(count_of(checked(batch_for_a_warp, recurrence("%m", "%at")), Load), 1);
}

// Only its attributes say that the loop is a scan, so its steps are left out.
constexpr const char* kScanLoop = R"(
  %v = load %x, 0, 0, 64 {dims=[1]} : f32[8192]
  %sums = for 0, 13, 1, %v {dim=0, reverse=1, scan="add"} : f32[8192] { ^(%step: i32, %part: f32[8192])
    yield %part
  }
  store %out, %sums, 0, 0, 64 {dims=[1]})";

TEST(FindScans, TurnsTheLoopOfARunningSumIntoOneOp) {
  const Function function = after(find_scans, kernel_with(kScanLoop));
  EXPECT_EQ(count_of(function, For), 0);
  EXPECT_THAT(print(function), HasSubstr(R"(scan %v {combine="add", dim=0, reverse=1})"));
}

TEST(FindScans, LeavesOtherLoopsAndTilesThatOutgrowSharedMemory) {
  expect_left_alone(find_scans,
                    kernel_with(replaced(kScanLoop, R"({dim=0, reverse=1, scan="add"})", "")));
  expect_left_alone(find_scans, kernel_with(replaced(kScanLoop, "8192", "8193")));
}

// From the end of 50 live lanes, with a function in which the order matters.
constexpr const char* kCustomScan = R"(
  %v = load %x, 0, 0, 50 {dims=[1]} : f32[64]
  %w = load %y, 0, 0, 50 {dims=[1]} : f32[64]
  %sums = for 0, 6, 1, %v {dim=0, reverse=1} : f32[64] { ^(%step: i32, %own: f32[64])
    %lanes = iota : i32[64]
    %distance = shl 1, %step : i32
    %from = add %lanes, %distance : i32[64]
    %exists = lt %from, 50 : bool[64]
    %other = pick %own, %from : f32[64]
    %both = sub %other, %own : f32[64]
    %next = select %exists, %both, %own : f32[64]
    yield %next
  }
  store %out, %sums, 0, 0, 50 {dims=[1]})";

void find_custom(Function& function) { find_custom_scans(function, gpu_target("sm_90a")); }

TEST(FindCustomScans, MakesTheFunctionABlockThatSkipsDeadLanes) {
  const Function function = after(find_custom, kernel_with(kCustomScan));
  EXPECT_EQ(count_of(function, For), 0);
  const Op* scan = ops(function, Scan).at(0);
  EXPECT_EQ(scan->operands.size(), 2);
  EXPECT_EQ(ops(function, Sub).at(0)->operands,
            (Values{scan->body().argument(0), scan->body().argument(2)}));
}

TEST(FindCustomScans, LeavesAFunctionThatReadsAnotherTile) {
  const Function function =
      after(find_custom, kernel_with(replaced(kCustomScan, "sub %other, %own", "sub %other, %w")));
  EXPECT_EQ(count_of(function, Scan), 0);
}

// Rows with an odd stride, which is the same in both tensors.
std::string misaligned_rows() {
  return replaced(replaced(kCentreRows, "7168, 7168, 1", "7169, 7169, 1"), "@centre {",
                  "@centre {threads=128} {");
}

TEST(RotateRows, BeginsAMisalignedRowAtItsFirstVector) {
  const Function function = after(with(rotate_rows, gpu_target("sm_90a")), misaligned_rows());
  for (const OpKind kind : {Load, Store}) {
    Op* access = ops(function, kind)[0];
    EXPECT_NE(BoxAccess{access}.head(), nullptr);
    EXPECT_EQ(access->attributes.integer("rotates"), 4);
  }
}

TEST(RotateRows, ReordersASumOnlyUnderFastMath) {
  const auto pass = with(rotate_rows, gpu_target("sm_90a"));
  const std::string sum = replaced(misaligned_rows(), "\"max\"", "\"add\"");
  expect_left_alone(pass, sum);
  EXPECT_THAT(print(after(pass, replaced(sum, "{threads", "{fast_math=1, threads"))),
              HasSubstr("rotates=4"));
}

TEST(RotateRows, LeavesRowsThatAreAlignedOrMisalignedDifferently) {
  const auto pass = with(rotate_rows, gpu_target("sm_90a"));
  expect_left_alone(pass, replaced(misaligned_rows(), "7169", "7168"));
  expect_left_alone(pass,
                    replaced(misaligned_rows(), "%py, 64, 7169, 7169", "%py, 64, 7169, 7171"));
}

std::string running_sum(std::string_view also_in_loop) {
  return replaced(kernel_with(cat(R"(
    %total = for 0, %n, 1, f32(1.0) : f32 { ^(%j: i32, %sum: f32)
      %v = load %x, %j, 0, 64 {dims=[1]} : f32[64]
      %part = reduce %v {combine="add", dim=0} : f32
      %next = add %sum, %part : f32
    )",
                                  also_in_loop, R"(
      yield %next
    }
    store %out, %total, 0, 0 {dims=[]})")),
                  "@k {", "@k {threads=32} {");
}

TEST(DeferReductions, FoldsOnceAfterTheLoop) {
  const Function function = after(defer_reductions, running_sum(""));
  expect_same_at_all_sizes(parse(running_sum("")), function);
  EXPECT_EQ(count_of(function, Reduce), 1);
  EXPECT_FALSE(has_op(ops(function, For)[0]->body(), Reduce));
}

TEST(DeferReductions, LeavesARunningSumThatIsLookedAt) {
  expect_left_alone(defer_reductions, running_sum("store %y, %next, %j, 0 {dims=[]}"));
}

// Attention that also sums its weights, and divides by that.
std::string with_total(std::string_view factor) {
  std::string text = replaced(kAttention, "%total, %last = for 0, %end, 128, %zero, %lowest :",
                              "%total, %last, %l = for 0, %end, 128, %zero, %lowest, %lowest :");
  text = replaced(text, "f32[128] { ^(", "f32[128], f32[128] { ^(");
  text = replaced(text, "%top: f32[128])", "%top: f32[128], %sum: f32[128])");
  text = replaced(text, "yield %next, %new_top", cat("%kept = mul %sum, ", factor, R"( : f32[128]
      %part = reduce %p {combine="add", dim=1} : f32[128]
      %new_sum = add %kept, %part : f32[128]
      yield %next, %new_top, %new_sum)"));
  return replaced(text, "%out = cast %total", R"(%by = arrange %l {dims=[0,-1]} : f32[128,96]
    %mean = div %total, %by : f32[128,96]
    %out = cast %mean)");
}

int64_t sums_in_threads(const std::string& text) {
  return std::ranges::count_if(ops(scheduled("carry_partial_sums", text), Reduce),
                               [](const Op* op) { return op->attributes.flag("in_threads"); });
}

TEST(CarryPartialSums, FollowsASumThroughItsDecay) {
  EXPECT_GT(sums_in_threads(with_total("%alpha")), 0);
}

TEST(CarryPartialSums, LeavesAMaximumThatIsLookedAtAndAFactorThatMayBeInfinite) {
  EXPECT_EQ(sums_in_threads(with_total("%best")), 0);
}

}  // namespace
}  // namespace tile
