#include "codegen/gpu/passes.h"
#include "tests/codegen/gpu_testing.h"

namespace tile {
namespace {

using enum OpKind;

// Loops that each write `trips` registers.
std::string loops_over_registers(int loops, int trips) {
  std::string text = "kernel @k {\n grid 1 { ^(%block: i32)\n %r = array {size=32} : ptr<i32>\n";
  for (int i = 0; i < loops; ++i) {
    text += cat("for 0, ", trips, ", 1 {unroll=", trips, "} { ^(%i", i, ": i32)\n write %r, %i", i,
                ", ", i, "\n yield\n }\n");
  }
  return text + "}\n}";
}

TEST(UnrollShortLoops, UnrollsThemAllInAKernelThatHasHundreds) {
  const Function function = after(unroll_short_loops, loops_over_registers(513, 2));
  EXPECT_EQ(count_of(function, For), 0);
  const std::vector<Op*> writes = ops(function, Write);
  ASSERT_EQ(writes.size(), 2 * 513);
  for (int64_t i = 0; i < std::ssize(writes); ++i) {
    EXPECT_EQ(constant_int(writes[i]->operand(1)), i % 2);
    EXPECT_EQ(constant_int(writes[i]->operand(2)), i / 2);
  }
}

TEST(UnrollShortLoops, LeavesFewerOrLongerLoops) {
  expect_left_alone(unroll_short_loops, loops_over_registers(512, 2));
  expect_left_alone(unroll_short_loops, loops_over_registers(513, 17));
}

}  // namespace
}  // namespace tile
