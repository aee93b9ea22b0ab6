#include "codegen/print/c_family/print.h"
#include "tests/codegen/gpu_testing.h"

namespace tile {
namespace {

std::string printed(std::string_view low_ir) {
  return print_c_kernel(parse_valid(low_ir), Dialect::Cuda, "void", "DEVICE int taken(").definition;
}

GpuKernel compiled(std::string_view text) {
  return compile_for_gpu(parse_valid(text), {}, gpu_target("sm_90a"));
}

TEST(PrintC, ReadsBeforeTheWriteThatFollows) {
  EXPECT_THAT(printed(R"(kernel @k {
    %a = array {size=2} : ptr<f32>
    %0 = read %a, 0 : f32
    write %a, 0, f32(1.0)
    write %a, 1, %0
  })"),
              HasSubstr("float t0 = a[0];\n  a[0] = 1.0f;\n  a[1] = t0;"));
}

TEST(PrintC, ChangesCarriedValuesAtOnce) {
  EXPECT_THAT(printed(R"(kernel @k {
    %x, %y = for 0, 4, 1, 1, 2 : i32, i32 { ^(%i: i32, %a: i32, %b: i32)
      yield %b, %a
    }
  })"),
              HasSubstr("int next_x = y;\n    int next_y = x;\n    x = next_x;\n    y = next_y;"));
}

TEST(PrintC, KeepsClearOfKeywordsAndThePrelude) {
  EXPECT_THAT(printed(R"(kernel @k {
    %float = param : f32
    %taken = param : i32
  })"),
              testing::AllOf(HasSubstr("float float_1"), HasSubstr("int taken_1")));
}

TEST(PrintC, WrapsNarrowIntegers) {
  EXPECT_THAT(printed("kernel @k {\n %a = param : i8\n %b = add %a, %a : i8\n}"),
              HasSubstr("i8(a + a)"));
}

TEST(PrintC, TurnsMarksIntoLineDirectives) {
  EXPECT_EQ(with_line_directives("a;\n  // at spec.py:7\nb;\nc;\n", "/in/"),
            "a;\n#line 7 \"/in/spec.py\"\nb;\n#line 7 \"/in/spec.py\"\nc;\n");
}

TEST(LowerForGpu, DescribesEachTensorMapOnce) {
  const GpuKernel kernel = compiled(kAttention);
  ASSERT_EQ(kernel.tensor_maps.size(), 4);
  for (const TensorMapSpec& map : kernel.tensor_maps) {
    EXPECT_EQ(map.swizzle_bytes, 64);
    EXPECT_EQ(map.box, (Ints{32, map.pointer == 3 ? 16 : 128}));
  }
  EXPECT_EQ(kernel.threads, 384);
  EXPECT_EQ(kernel.registers, 168);
}

TEST(LowerForGpu, MovesSixteenBytesAtATimeWhereThatIsAligned) {
  EXPECT_THAT(compiled(kCentreRows).source, HasSubstr("  load_global<16>(v"));
  EXPECT_THAT(compiled(replaced(kCentreRows, "align=16", "align=8")).source,
              HasSubstr("  load_global<8>(v"));
}

}  // namespace
}  // namespace tile
