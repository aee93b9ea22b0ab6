#include "codegen/program/passes.h"

#include "tests/codegen/program_testing.h"

namespace tile {
namespace {

Program checked(std::string_view length) {
  Program program = parse_valid_program(copy_into(length));
  check_accesses(program, std::vector<Config>(1), true);
  return parse_valid_program(print(program));
}

TEST(CheckAccesses, GuardsWhatOnlyTheSizesDecide) {
  const Program program = checked("add %n, i64(1)");
  EXPECT_EQ(count_of(program, OpKind::Guard), 2);
  EXPECT_EQ(count_of(program.kernels[0], OpKind::Assert), 0);
}

TEST(CheckAccesses, RefusesACallThatIsSureToLeaveATensor) {
  EXPECT_THAT([] { checked("sub %n, i64(1)"); },
              testing::ThrowsMessage<UserError>(HasSubstr("Index 99 is out of bounds")));
}

TEST(FillAllocations, FillsBeforeTheFirstUse) {
  Program program = parse_valid_program(copy_into("add %n, i64(1)"));
  fill_allocations(program, 2.5, 1);
  verify(program);
  EXPECT_THAT(print(program), HasSubstr(R"(: tensor<f32>
  aten {name="aten::fill_", overload="Tensor"} {
    operand %out {written=1}
    operand f64(2.5) {dtype="float64"}
  }
  launch)"));
}

}  // namespace
}  // namespace tile
