#include "codegen/legalize/tileir/passes.h"
#include "tests/codegen/pass_testing.h"

namespace tile::tileir {
namespace {

using enum OpKind;

constexpr const char* kScale = R"(
  %scale = param : f64
  %narrow = cast %scale : f32
  store %out, %narrow, 0, 0 {dims=[]})";

TEST(NarrowFloatParams, TakesAnF32IfOnlyThatIsUsed) {
  const Function function = after(narrow_float_params, kernel_with(kScale));
  EXPECT_EQ(function.params().back()->result()->dtype(), DType::F32);
  EXPECT_EQ(count_of(function, Cast), 0);
}

TEST(NarrowFloatParams, LeavesOneThatIsComputedWith) {
  expect_left_alone(narrow_float_params,
                    kernel_with(replaced(kScale, "%narrow = cast %scale",
                                         "%root = sqrt %scale : f64\n %narrow = cast %root")));
}

constexpr const char* kRound = R"(
  %v = load %x, 0, 0, 64 {dims=[1]} : f32[64]
  %large = mul %v, f32(40000.0) : f32[64]
  %narrow = cast %large : f8e5m2[64]
  %w = cast %narrow : f32[64]
  store %out, %w, 0, 0, 64 {dims=[1]})";

TEST(RoundFloat8InIntegers, RoundsAndOverflowsAsTheCastDoes) {
  const Function function = checked(round_float8_in_integers, kRound);
  for (const Op* cast : ops(function, Cast)) EXPECT_FALSE(is_float8(cast->result()->dtype()));
}

TEST(RoundFloat8InIntegers, LeavesOtherCasts) {
  expect_left_alone(round_float8_in_integers, kernel_with(replaced(kRound, "f8e5m2", "bf16")));
}

}  // namespace
}  // namespace tile::tileir
