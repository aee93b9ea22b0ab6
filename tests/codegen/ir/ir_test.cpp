#include <cmath>

#include "codegen/ir/rewrite.h"
#include "codegen/ir/scalar_program.h"
#include "tests/codegen/ir_testing.h"

namespace tile {
namespace {

constexpr std::string_view kRowSums = R"(kernel @row_sums {fast_math=1} {
  axis rows {hint=100, slot=0}
  %p = param {alias=0, align=16} : ptr<f32>
  %n = param {min=0, multiple_of=8} : i32
  %x = tensor %p, 96, %n, %n, 1 : tensor<f32>
  grid 3 { ^(%i: i32)
    %zero = constant {value=-inf} : f32[rows]
    %total, %unused = for 0, %n, 8, %zero, i64(0) : f32[rows], i64 { ^(%j: i32, %sum: f32[rows], %trips: i64)
      %v = load %x, %i, %j, 32, 8 {dims=[0,1]} : f32[rows,8]
      %part = reduce %v {combine="add", dim=1} : f32[rows]
      %next = add %sum, %part : f32[rows]
      %more = add %trips, i64(1) : i64
      yield %next, %more
    }
    store %x, %total, %i, 0, 32 {dims=[0]}
  }
}
)";

TEST(Text, PrintsWhatItParsed) { EXPECT_EQ(print(parse_valid(kRowSums)), kRowSums); }

TEST(Text, KeepsLayoutsAndStrings) {
  const std::string text = R"(kernel @k {
  assert bool(1) {message="a \"b\"\n"}
  %c = constant {value=0.5} : f32[64,176](t8*4 r2*2 t4*32, r2*1 t4*1 r22*4)
}
)";
  EXPECT_EQ(print(parse_valid(text)), text);
}

TEST(Text, NamesTheLineOfAMistake) {
  EXPECT_THAT([] { parse("kernel @k {\n %a = neg %b : i32\n}"); },
              testing::ThrowsMessage<UserError>(HasSubstr("line 2: %b is not defined")));
}

TEST(Text, RefusesWhatItCouldNotPrintAgain) {
  for (const char* text :
       {"kernel @k {a=1, .b=0} {\n}", "kernel @k {\n axis 4\n}", "kernel @k {\xff=1} {\n}",
        "kernel @k {\n neg f32([1])\n}", "kernel @k {\n %a = constant {value=\"\"} : i32\n}",
        "kernel @k {\n %a = param : ptr<ptr<f32>>\n}"}) {
    EXPECT_THROW(parse(text), UserError) << text;
  }
  EXPECT_THROW(parse_valid("kernel @k {\n %a, %b = constant {value=1} : i32, f32[4]\n}"),
               InternalError);
}

TEST(Text, RefusesBlocksThatWouldOverflowTheStack) {
  std::string text = "kernel @k {\n";
  for (int i = 0; i < 100000; ++i) text += "grid {\n";
  EXPECT_THAT([&] { parse(text); }, testing::ThrowsMessage<UserError>(HasSubstr("256 deep")));
}

TEST(Verify, RefusesMixedDtypes) {
  EXPECT_THAT([] { parse_valid("kernel @k {\n %a = add 1, f32(1.0) : f32\n}"); },
              testing::ThrowsMessage<InternalError>(HasSubstr("dtypes differ")));
}

TEST(Rewrite, ClonesExactly) { EXPECT_EQ(print(clone(parse(kRowSums))), kRowSums); }

TEST(Rewrite, RemovesCarriedValuesThatFeedNothing) {
  const Function function = after([](Function& f) { remove_dead_code(*f.body); }, kRowSums);
  EXPECT_THAT(print(function), Not(HasSubstr("i64")));
  EXPECT_EQ(count_of(function, OpKind::Reduce), 1);
}

TEST(Scalar, DividesAsPython) {
  const auto divide = [](OpKind kind, int64_t a, int64_t b) {
    return evaluate(kind, DType::I64, DType::I64, std::array{Scalar{a}, Scalar{b}}).as_int();
  };
  EXPECT_EQ(divide(OpKind::FloorDiv, -7, 2), -4);
  EXPECT_EQ(divide(OpKind::Mod, -7, 2), 1);
  EXPECT_EQ(divide(OpKind::Mod, 7, -2), -1);
  EXPECT_EQ(divide(OpKind::Div, INT64_MIN, -1), INT64_MIN);
  EXPECT_EQ(divide(OpKind::Div, 1, 0), 0);
}

TEST(Scalar, RoundsToNarrowFloats) {
  const auto round = [](double x, DType to) {
    return convert(Scalar::of_float(x), DType::F64, to).as_float();
  };
  EXPECT_EQ(round(257, DType::BF16), 256);
  EXPECT_EQ(round(259, DType::BF16), 260);
  EXPECT_EQ(round(65520, DType::F16), INFINITY);
  EXPECT_EQ(round(0x1.8p-24, DType::F16), 0x1p-23);
}

TEST(ScalarProgram, ComputesFromParams) {
  const Function function = parse_valid(R"(kernel @k {
    %n = param : i32
    %up = add %n, 63 : i32
    %blocks = floordiv %up, 64 : i32
  })");
  ScalarProgram program;
  const int slot = program.add(function.body->last()->result(), function.params());
  std::vector<Scalar> slots(program.steps.size());
  program.run(std::array{Scalar{130}}, slots);
  EXPECT_EQ(slots[slot].as_int(), 3);
}

TEST(ScalarProgram, TakesASharedValueOnce) {
  std::string text = "kernel @k {\n %n = param : i64\n";
  for (int i = 0; i < 60; ++i) text += "%n = add %n, %n : i64\n";
  const Function function = parse_valid(text + "}");
  ScalarProgram program;
  const int slot = program.add(function.body->last()->result(), function.params());
  std::vector<Scalar> slots(program.steps.size());
  program.run(std::array{Scalar{3}}, slots);
  EXPECT_EQ(slots[slot].as_int(), int64_t{3} << 60);
}

}  // namespace
}  // namespace tile
