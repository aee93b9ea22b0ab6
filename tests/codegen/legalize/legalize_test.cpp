#include "codegen/legalize/legalize.h"
#include "codegen/legalize/boxes.h"
#include "codegen/legalize/lane_loops.h"
#include "codegen/legalize/masks.h"
#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

using enum OpKind;

// Rows of %x become columns of %out, with up to 8 of them live.
constexpr const char* kTranspose = R"(
  %live = min %m, 8 : i32
  %v = load %x, 1, 2, %live, 4 {dims=[0,1]} : f32[8,4]
  store %out, %v, 0, 0, %live, 4 {dims=[1,0]})";

TEST(ExpandMasks, SelectsTheFill) {
  const Function function = checked(expand_masks, R"(
    %v = load %x, 0, 0, 4, 8 {dims=[0,1]} : f32[4,8]
    %w = mask %v, %m {dim=1, fill=7.0} : f32[4,8]
    store %out, %w, 0, 0, 4, 8 {dims=[0,1]})");
  EXPECT_EQ(count_of(function, Mask), 0);
  EXPECT_EQ(count_of(function, Select), 1);
}

TEST(ExpandMasks, LeavesTheCountsOfAccesses) {
  expect_left_alone(expand_masks, kernel_with(kTranspose));
}

TEST(ExpandBoxes, GathersAndScattersTheLiveLanes) {
  const Function function =
      checked(with(expand_boxes, [](BoxAccess) { return false; }), kTranspose);
  EXPECT_EQ(count_of(function, Load) + count_of(function, Store), 0);
  EXPECT_EQ(count_of(function, Gather), 1);
  EXPECT_EQ(count_of(function, Scatter), 1);
}

TEST(ExpandBoxes, LeavesThoseThatAreKept) {
  expect_left_alone(with(expand_boxes, [](BoxAccess) { return true; }), kernel_with(kTranspose));
}

TEST(StraightenBoxes, MovesWholeBoxesInTheirTensorsOrder) {
  const Function function = checked(with(straighten_boxes, Outside::Zeros), kTranspose);
  const BoxAccess store{ops(function, Store).at(0)};
  EXPECT_TRUE(is_straight({ops(function, Load).at(0)}));
  EXPECT_TRUE(is_straight(store));
  EXPECT_EQ(print(store.mask()->type), "bool[4,8]");
}

TEST(StraightenBoxes, LeavesTheEdgeOfATensorUnmaskedIfZerosLieOutside) {
  const std::string past_the_end = kernel_with(R"(
    %v = load %x, 0, 60, 4 {dims=[1]} : f32[8]
    store %out, %v, 0, 60, 4 {dims=[1]})");
  const Function function = after(with(straighten_boxes, Outside::Zeros), past_the_end);
  EXPECT_EQ(count_of(function, Iota), 0);
  EXPECT_EQ(BoxAccess{ops(function, Store).at(0)}.mask(), nullptr);
  EXPECT_EQ(count_of(after(with(straighten_boxes, Outside::Anything), past_the_end), Iota), 1);
}

constexpr const char* kPick = R"(
  %v = load %x, 0, 0, 8 {dims=[1]} : f32[8]
  %at = load %ids, 0, 0, 8 {dims=[1]} : i32[8]
  %w = pick %v, %at : f32[8]
  store %out, %w, 0, 0, 8 {dims=[1]})";

TEST(ExpandPicks, OffersEachLaneInALoop) {
  const Function function = checked(expand_picks, kPick);
  EXPECT_EQ(count_of(function, Pick), 0);
  EXPECT_EQ(count_of(function, For), 1);
}

TEST(ExpandPicks, NeedsNoLoopForLanesThatStayInPlace) {
  const Function function =
      checked(expand_picks, replaced(kPick, "load %ids, 0, 0, 8 {dims=[1]}", "iota"));
  EXPECT_EQ(count_of(function, Pick) + count_of(function, For), 0);
}

constexpr const char* kByteProduct = R"(
  %v = load %ids, 0, 0, 8 {dims=[1]} : i32[8]
  %small = cast %v : i8[8]
  %wrapped = mul %small, i8(100) : i8[8]
  %w = cast %wrapped : f32[8]
  store %out, %w, 0, 0, 8 {dims=[1]})";

TEST(ComputeInI32, WidensArithmeticAndStillWraps) {
  const Function function =
      checked(with(compute_in_i32, [](DType dtype) { return dtype == DType::I8; }), kByteProduct);
  EXPECT_EQ(ops(function, Mul).at(0)->result()->dtype(), DType::I32);
}

TEST(ComputeInI32, LeavesDtypesThatTheLanguageHas) {
  expect_left_alone(with(compute_in_i32, [](DType dtype) { return dtype == DType::Bool; }),
                    kernel_with(kByteProduct));
}

constexpr const char* kErf = R"(
  %v = load %x, 0, 0, 64 {dims=[1]} : f32[64]
  %w = erf %v : f32[64]
  store %out, %w, 0, 0, 64 {dims=[1]})";

void approximate_erf(Function& function) { approximate_functions(function, {Erf}); }

TEST(ApproximateFunctions, WritesThoseThatAreNamedInSimpleOps) {
  EXPECT_EQ(count_of(checked(approximate_erf, kErf, 1e-6), Erf), 0);
}

TEST(ApproximateFunctions, LeavesOthersAndDoubles) {
  expect_left_alone(approximate_erf, kernel_with(replaced(kErf, "erf", "tanh")));
  expect_left_alone(approximate_erf, replaced(kernel_with(kErf), "f32", "f64"));
}

}  // namespace
}  // namespace tile
