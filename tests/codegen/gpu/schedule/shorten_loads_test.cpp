#include "tests/codegen/gpu_testing.h"
#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

constexpr const char* kMaskedOperand = R"(
  %a = load %x, 0, 0, 8, 7 {dims=[0,1]} : f32[8,8]
  %b = load %y, 0, 0, 8, 8 {dims=[0,1]} : f32[8,8]
  %count = sub %m, 1 : i32
  %masked = mask %a, %count {dim=1, fill=0.0} : f32[8,8]
  %c = dot %masked, %b, %b : f32[8,8]
  store %out, %c, 0, 0, 8, 8 {dims=[0,1]})";

TEST(ShortenLoads, StopsALoadAtTheCountOfItsMask) {
  EXPECT_EQ(count_of(checked(shorten_loads, kMaskedOperand), OpKind::Mask), 0);
}

TEST(ShortenLoads, LeavesAnotherFillOrAnotherUse) {
  expect_left_alone(shorten_loads, kernel_with(replaced(kMaskedOperand, "fill=0.0", "fill=1.0")));
  expect_left_alone(shorten_loads, kernel_with(replaced(kMaskedOperand, "%b, %b", "%b, %a")));
}

}  // namespace
}  // namespace tile
