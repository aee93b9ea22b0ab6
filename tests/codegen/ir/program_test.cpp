#include "codegen/analysis/buffers.h"
#include "tests/codegen/program_testing.h"

namespace tile {
namespace {

TEST(Program, NamesThePartsOfItsTensors) {
  const Program program = parse_valid_program(copy_into("add %n, i64(1)"));
  const Strided x{program.arguments().at(0)};
  const Strided out{program.results().at(0)};
  EXPECT_EQ(x.sizes().at(0)->name, "n");
  EXPECT_EQ(x.buffer_address()->name, "address");
  EXPECT_EQ(constant_int(out.strides().at(0)), 1);
  EXPECT_EQ(out.buffer_address(), nullptr);
  EXPECT_EQ(out.dtype().bytes, 4);
}

TEST(Program, TheVerifierRefusesEachKindOfMistake) {
  const auto refusal = [](std::string_view from, std::string_view to) -> std::string {
    std::string text = copy_into("add %n, i64(1)");
    try {
      verify(parse_program(text.replace(text.find(from), from.size(), to)));
    } catch (const std::exception& error) {
      return error.what();
    }
    return "";
  };
  EXPECT_EQ(refusal("@copy", "@same"), "");
  EXPECT_THAT(refusal("alias=1,", "alais=1,"), HasSubstr("unknown attribute alais"));
  EXPECT_THAT(refusal("\"float32\"", "\"float33\""), HasSubstr("unknown dtype"));
  EXPECT_THAT(refusal("\"float32\"", "\"float16\""), HasSubstr("wrong type"));
  EXPECT_THAT(refusal("[4096,100,1]", "[4096]"), HasSubstr("number of hints"));
  EXPECT_THAT(refusal("%stride, i64(1)", "%stride, %n"), HasSubstr("a constant of its type"));
  EXPECT_THAT(refusal("%length, i64(1)", "%length"), HasSubstr("do not pair up"));
  EXPECT_THAT(refusal("%length, i64(1)", "%length, 1"), HasSubstr("only bool, i64 and f64"));
  EXPECT_THAT(refusal("add %n, i64(1)", "bitcast %n"), HasSubstr("cannot run it"));
  EXPECT_THAT(refusal("%length = ", "%f = composite f64(1.0) {name=\"relu\"} : f64\n%length = "),
              HasSubstr("cannot run it"));
  EXPECT_THAT(refusal("%x, %out {", "%x {"), HasSubstr("does not suit its kernel"));
  EXPECT_THAT(refusal("%length, %x,", "%x, %length,"), HasSubstr("does not suit its kernel"));
  EXPECT_THAT(refusal("kernel=0", "kernel=1"), HasSubstr("launch"));
  EXPECT_THAT(refusal("return %out", "operand %out"), HasSubstr("wrong block"));
  EXPECT_THAT(refusal("return %out", ""), HasSubstr("does not end with a return"));
}

TEST(Program, AConstantOperandStandsBeforeItsCall) {
  const Program program = parse_valid_program(R"(program @p {
    %out = allocate {alias=0, device="cpu", dtype="float32"} : tensor<f32>
    aten {name="aten::fill_", overload="Tensor"} {
      operand %out {written=1}
      operand f64(1.5) {dtype="float64"}
    }
    return %out
  })");
  EXPECT_EQ(find_all(*program.body, OpKind::Constant).at(0)->parent, program.body.get());
}

TEST(BufferUses, FollowsViewsToTheirBuffers) {
  const Program program = parse_valid_program(R"(program @p {
    %a, %0 = tensor_argument {alias=0, device="cpu", dtype="int8", hints=[64]} : tensor<i8>, i64
    %b, %1 = tensor_argument {alias=1, device="cpu", dtype="int8", hints=[128]} : tensor<i8>, i64
    %to = view %a, i64(0) {dtype="int8"} : tensor<i8>
    %from = view %b, i64(0) {detached=1, dtype="int8"} : tensor<i8>
    aten {name="aten::copy_", overload=""} {
      operand %to {written=1}
      operand %from
      operand {boolean=0}
    }
    return
  })");
  const BufferUses uses(program);
  const Values arguments = program.arguments();
  EXPECT_TRUE(uses.is_written(arguments[0]) && uses.is_differentiated(arguments[0]));
  EXPECT_FALSE(uses.is_written(arguments[1]) || uses.is_differentiated(arguments[1]));
}

TEST(BufferUses, ReadsWhatALaunchWritesFromItsKernel) {
  const Program program = parse_valid_program(copy_into("add %n, i64(1)"));
  EXPECT_FALSE(BufferUses(program).is_written(program.arguments()[0]));
  EXPECT_TRUE(BufferUses(program).is_written(program.results()[0]));
}

}  // namespace
}  // namespace tile
