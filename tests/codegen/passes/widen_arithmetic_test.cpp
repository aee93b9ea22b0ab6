#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

TEST(WidenArithmetic, RoundsEachResult) {
  const std::string text = print(checked(widen_arithmetic, R"(
    %v = load %h, 0, 0, 8 {dims=[1]} : bf16[8]
    %third = div %v, bf16(3.0) : bf16[8]
    %square = mul %third, %third : bf16[8]
    %smaller = lt %square, %v : bool[8]
    %least = select %smaller, %square, %v : bf16[8]
    %top = reduce %least {combine="max", dim=0} : bf16
    %whole = cast %top : i32
    store %h, %least, 1, 0, 8 {dims=[1]}
    store %ids, %whole, 0, 0 {dims=[]})"));
  EXPECT_THAT(text, Not(::testing::ContainsRegex("= (div|mul|reduce) [^\n]*bf16")));
  EXPECT_THAT(text, HasSubstr("select %smaller, %square, %v : bf16[8]"));
  EXPECT_THAT(text, Not(HasSubstr("cast %top : i32")));
}

TEST(WidenArithmetic, WidensOnlyTheAccumulatorOfADot) {
  const Function function = checked(widen_arithmetic, R"(
    %a = load %h, 0, 0, 4, 4 {dims=[0,1]} : bf16[4,4]
    %c = dot %a, %a, %a : bf16[4,4]
    store %h, %c, 8, 0, 4, 4 {dims=[0,1]})");
  const Op* dot = find_all(*function.body, OpKind::Dot).at(0);
  EXPECT_EQ(dot->operand(0)->dtype(), DType::BF16);
  EXPECT_EQ(dot->result()->dtype(), DType::F32);
}

}  // namespace
}  // namespace tile
