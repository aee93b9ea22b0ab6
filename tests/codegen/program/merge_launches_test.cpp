#include "codegen/program/passes.h"
#include "tests/codegen/program_testing.h"

namespace tile {
namespace {

// Each launch copies its first tensor to its second. %a and %alias_of_a may overlap.
Program merged(std::string_view launches) {
  std::string text = "program @copies {\n";
  int alias = 0;
  for (const std::string name : {"a", "b", "c", "d", "alias_of_a"}) {
    text += cat("%", name, ", %", name, "_address = tensor_argument {alias=", alias++ % 4,
                R"(, device="cpu", dtype="float32", hints=[4096]} : tensor<f32>, i64)", "\n");
  }
  Program program = parse_valid_program(cat(text, launches, R"(
    return
  }
  kernel @copy {
    %px = param {alias=0} : ptr<f32>
    %pout = param {alias=1} : ptr<f32>
    %x = tensor %px : tensor<f32>
    %out = tensor %pout : tensor<f32>
    grid 1 { ^(%i: i32)
      %value = load %x {dims=[]} : f32
      store %out, %value {dims=[]}
    }
  })"));
  merge_launches(program);
  return parse_valid_program(print(program));
}

TEST(MergeLaunches, MergesThoseThatOnlyReadTheSameMemory) {
  const Program program = merged("launch %a, %b {kernel=0}\n launch %a, %c {kernel=0}");
  EXPECT_THAT(print(program), HasSubstr("launch %a, %c {kernel=0, merged=1}"));
  EXPECT_EQ(program.kernels[0].attributes.ints("table_params"), Ints{1});
}

TEST(MergeLaunches, MovesALaunchAndItsAllocationPastOneThatMustWait) {
  const Program program = merged(R"(launch %a, %b {kernel=0}
    launch %b, %c {kernel=0}
    %new = allocate {alias=4, device="cpu", dtype="float32"} : tensor<f32>
    launch %d, %new {kernel=0})");
  EXPECT_THAT(print(program), HasSubstr(R"(: tensor<f32>
  launch %a, %b {kernel=0}
  launch %d, %new {kernel=0, merged=1}
  launch %b, %c {kernel=0}
)"));
}

TEST(MergeLaunches, LeavesThoseThatDependOnEachOther) {
  for (const char* second : {"%b, %c", "%c, %b", "%c, %a", "%c, %alias_of_a"}) {
    const Program program =
        merged(cat("launch %a, %b {kernel=0}\n launch ", second, " {kernel=0}"));
    EXPECT_THAT(print(program), testing::Not(HasSubstr("merged"))) << second;
    EXPECT_FALSE(program.kernels[0].attributes.has("table_params"));
  }
}

}  // namespace
}  // namespace tile
