#include "codegen/analysis/dependence.h"
#include "codegen/ir/access.h"
#include "codegen/legalize/pallas/passes.h"
#include "codegen/legalize/pallas/windows.h"
#include "tests/codegen/pass_testing.h"

namespace tile::pallas {
namespace {

using enum OpKind;

std::string in_grid(std::string_view body) { return cat("grid 4 { ^(%g: i32)\n", body, "\n}"); }

TEST(SweepIndexedAccesses, LoadsGatheredRowsAsBoxes) {
  const Function function = checked(sweep_indexed_accesses, R"(
    %chosen = load %ids, 0, 0, 4 {dims=[1]} : i32[4]
    %rows = arrange %chosen {dims=[0,-1]} : i32[4,16]
    %lanes = iota : i32[16]
    %columns = arrange %lanes {dims=[-1,0]} : i32[4,16]
    %v = gather %x, bool(1), %rows, %columns : f32[4,16]
    store %out, %v, 0, 0, 4, 16 {dims=[0,1]})");
  EXPECT_EQ(count_of(function, Gather), 0);
  ASSERT_EQ(count_of(function, For), 1);
  EXPECT_EQ(print(find_all(ops(function, For)[0]->body(), Load).at(0)->result()->type), "f32[16]");
}

TEST(SweepIndexedAccesses, AddsEachLaneOfAnAtomicThatMeetsOthers) {
  const Function function = checked(sweep_indexed_accesses, R"(
    %at = load %ids, 0, 0, 16 {dims=[1]} : i32[16]
    %v = load %x, 0, 0, 16 {dims=[1]} : f32[16]
    %old = atomic %out, %v, bool(1), 0, %at {combine="add", order="relaxed"} : f32[16])");
  EXPECT_EQ(count_of(function, Atomic), 0);
}

constexpr const char* kCopy = R"(
  %row = mul %g, 16 : i32
  %v = load %x, %row, 0, 16, 64 {dims=[0,1]} : f32[16,64]
  store %out, %v, %row, 0, 16, 64 {dims=[0,1]})";

TEST(SweepIndexedAccesses, LeavesBoxes) {
  expect_left_alone(sweep_indexed_accesses, kernel_with(in_grid(kCopy)));
}

constexpr const char* kDouble = R"(
  %wide = cast %m : f64
  %root = sqrt %wide : f64
  %factor = cast %root : f32
  store %out, %factor, %g, 0 {dims=[]})";

TEST(HoistDoubles, LeavesTheLauncherWhatItCanCompute) {
  const Function function = checked(hoist_doubles, in_grid(kDouble));
  EXPECT_FALSE(has_op(grid_of(function)->body(), Sqrt));
  EXPECT_FALSE(has_op(grid_of(function)->body(), Cast));
}

TEST(HoistDoubles, LeavesWhatDiffersBetweenPrograms) {
  expect_left_alone(hoist_doubles, kernel_with(in_grid(replaced(kDouble, "cast %m", "cast %g"))));
}

constexpr const char* kLongMaximum = R"(
  %v = load %ids, 0, 0, 8 {dims=[1]} : i32[8]
  %wide = cast %v : i64[8]
  %live = mask %wide, %m {dim=0, fill=-9223372036854775807} : i64[8]
  %top = reduce %live {combine="max", dim=0} : i64
  %real = cast %top : f32
  store %out, %real, 0, 0 {dims=[]})";

TEST(NarrowFills, TakesTheIdentityOfI32) {
  EXPECT_THAT(print(checked(narrow_fills, kLongMaximum)), HasSubstr("fill=-2147483648}"));
}

TEST(NarrowFills, LeavesOneThatFits) {
  expect_left_alone(narrow_fills, kernel_with(replaced(kLongMaximum, "9223372036854775807", "5")));
}

constexpr const char* kLongProduct = R"(
  %v = load %ids, %g, 0, 8 {dims=[1]} : i32[8]
  %wide = cast %v : i64[8]
  %square = mul %wide, %wide : i64[8]
  %real = cast %square : f32[8]
  store %out, %real, %g, 0, 8 {dims=[1]})";

TEST(NarrowIntegers, AssertsThatAProductFits) {
  const Function function = checked(narrow_integers, in_grid(kLongProduct));
  EXPECT_THAT(print(function), testing::Not(HasSubstr("i64")));
  EXPECT_EQ(count_of(function, Assert), 1);
}

TEST(NarrowIntegers, AssertsNothingOfAMaximumOrOfI32) {
  EXPECT_EQ(
      count_of(checked(narrow_integers, in_grid(replaced(kLongProduct, "mul", "max"))), Assert), 0);
  expect_left_alone(narrow_integers, kernel_with(in_grid(kCopy)));
}

constexpr const char* kSelectRows = R"(
  %ones = load %ids, 0, 0, 4 {dims=[1]} : i32[4]
  %small = lt %ones, 4 : bool[4]
  %rows = arrange %small {dims=[0,-1]} : bool[4,8]
  %v = load %x, 0, 0, 4, 8 {dims=[0,1]} : f32[4,8]
  %w = select %rows, %v, f32(0.0) : f32[4,8]
  store %out, %w, 0, 0, 4, 8 {dims=[0,1]})";

TEST(WidenShuffles, ComparesAfterABroadcast) {
  const Function function = checked(widen_shuffles, kSelectRows);
  EXPECT_EQ(ops(function, Arrange).at(0)->result()->dtype(), DType::I32);
  EXPECT_EQ(print(ops(function, Lt).at(0)->result()->type), "bool[4,8]");
}

TEST(WidenShuffles, SelectsAVectorOfNarrowFloatsInF32ButNotAMatrix) {
  constexpr const char* kSelect = R"(
    %v = load %h, 0, 0, 4, 8 {dims=[0,1]} : bf16[4,8]
    %few = lt %m, 8 : bool
    %w = select %few, %v, bf16(0.0) : bf16[4,8]
    store %h, %w, 8, 0, 4, 8 {dims=[0,1]})";
  expect_left_alone(widen_shuffles, kernel_with(kSelect));
  const std::string vector =
      replaced(replaced(kSelect, "4, 8 {dims=[0,1]}", "8 {dims=[1]}"), "[4,8]", "[8]");
  EXPECT_EQ(ops(checked(widen_shuffles, vector), Select).at(0)->result()->dtype(), DType::F32);
}

TEST(AssignWindows, GivesEachProgramItsBlockOfRows) {
  Windows windows;
  const Function function =
      after([&](Function& f) { windows = assign_windows(f); }, kernel_with(in_grid(kCopy)));
  ASSERT_EQ(windows.all.size(), 2);
  for (const Window& window : windows.all) EXPECT_EQ(window.dims[0].block, 16);
  EXPECT_FALSE(windows.all[0].is_written);
  EXPECT_TRUE(windows.all[1].is_overwritten);
  EXPECT_EQ(constant_int(BoxAccess{ops(function, Load)[0]}.origin(0)), 0);
}

TEST(AssignWindows, LeavesATensorWholeWhereBoxesOverlap) {
  Windows windows;
  expect_left_alone([&](Function& f) { windows = assign_windows(f); },
                    kernel_with(in_grid(replaced(kCopy, "%g, 16", "%g, 8"))));
  for (const Window& window : windows.all) EXPECT_EQ(window.dims[0].block, 0);
}

}  // namespace
}  // namespace tile::pallas
