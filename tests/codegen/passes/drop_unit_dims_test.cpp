#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

TEST(DropUnitDims, SqueezesEveryKindOfOp) {
  const std::string text = print(checked(drop_unit_dims, R"(
    %v = load %x, 2, 0, 1, 8 {dims=[0,1]} : f32[1,8]
    %masked = mask %v, %m {dim=1, fill=0.0} : f32[1,8]
    %same = reduce %masked {combine="max", dim=0} : f32[8]
    %sum = reduce %same {combine="add", dim=0} : f32
    %kept = arrange %sum {dims=[-1,-1]} : f32[1,1]
    %spread = arrange %kept {dims=[0,-1]} : f32[1,8]
    %centred = sub %v, %spread : f32[1,8]
    store %out, %centred, 0, 0, 1, 8 {dims=[0,1]}
    %i = iota : i32[1]
    %picked = gather %x, bool(1), %i, %m : f32[1]
    store %out, %picked, 1, 0, 1 {dims=[0]})"));
  EXPECT_THAT(text, HasSubstr("load %x, 2, 0, 8 {dims=[1]} : f32[8]"));
  EXPECT_THAT(text, Not(::testing::ContainsRegex("(f32|i32)\\[1")));
}

TEST(DropUnitDims, KeepsTheConditionOfACountThatMayBeZero) {
  const std::string text = print(checked(drop_unit_dims, R"(
    %count = sub 6, %m : i32
    %one = min %count, 1 : i32
    %v = load %x, 0, 0, %one, 8 {dims=[0,1]} : f32[1,8]
    %w = mask %v, %one {dim=0, fill=7.0} : f32[1,8]
    store %out, %v, 0, 0, 1, 8 {dims=[0,1]}
    store %out, %w, 1, 0, 1, 8 {dims=[0,1]}
    store %out, %w, 2, 0, %one, 8 {dims=[0,1]})"));
  EXPECT_THAT(text, HasSubstr("lt 0, %one"));
}

TEST(DropUnitDims, APickLosesTheIndicesOfUnitDimensions) {
  const Function function = checked(drop_unit_dims, R"(
    %v = load %x, 2, 0, 1, 8 {dims=[0,1]} : f32[1,8]
    %i = load %ids, 0, 0, 4, 1 {dims=[0,1]} : i32[4,1]
    %some = pick %v, %m, %i : f32[4,1]
    store %out, %some, 0, 0, 4, 1 {dims=[0,1]}
    %one = load %x, 3, 0, 1, 1 {dims=[0,1]} : f32[1,1]
    %same = pick %one, %i, %i : f32[4,1]
    store %out, %same, 0, 1, 4, 1 {dims=[0,1]})");
  EXPECT_THAT(print(function), HasSubstr("pick %v, %i : f32[4]"));
  EXPECT_EQ(find_all(*function.body, OpKind::Pick).size(), 1);
}

TEST(DropUnitDims, LeavesADotItsMatrices) {
  const Function function = checked(drop_unit_dims, R"(
    %a = load %x, 0, 0, 1, 1, 8 {dims=[-1,0,1]} : f32[1,1,8]
    %b = load %y, 0, 0, 1, 8, 4 {dims=[-1,0,1]} : f32[1,8,4]
    %zero = constant {value=0.0} : f32[1,1,4]
    %c = dot %a, %b, %zero : f32[1,1,4]
    store %out, %c, 0, 0, 1, 1, 4 {dims=[-1,0,1]})");
  EXPECT_EQ(print(find_all(*function.body, OpKind::Dot).at(0)->result()->type), "f32[1,4]");
}

}  // namespace
}  // namespace tile
