#include "codegen/gpu/launches/packing.h"
#include "codegen/plan_launches.h"
#include "tests/codegen/program_testing.h"

namespace tile {
namespace {

// A product of %x, whose rows are PITCH long, with a function of its own transpose.
constexpr const char* kSquare = R"(program @square {
    %x, %address, %rows, %columns, %pitch, %one = tensor_argument {alias=0, device="cpu", dtype="bfloat16", hints=[4096,4096,1024,PITCH,1]} : tensor<bf16>, i64, i64, i64, i64, i64
    %out = allocate i64(4096), i64(4096), i64(4096), i64(1) {alias=1, device="cpu", dtype="float32"} : tensor<f32>
    launch %x, %out {kernel=0}
    return %out
  }
  kernel @square {
    %px = param {alias=0, align=16} : ptr<bf16>
    %pout = param {alias=1, align=16} : ptr<f32>
    %x = tensor %px, 4096, 1024, PITCH, 1 : tensor<bf16>
    %out = tensor %pout, 4096, 4096, 4096, 1 : tensor<f32>
    grid 32, 32 { ^(%i: i32, %j: i32)
      %row = mul %i, 128 : i32
      %column = mul %j, 128 : i32
      %zero = constant {value=0.0} : f32[128,128]
      %sum = for 0, 1024, 64, %zero : f32[128,128] { ^(%k: i32, %acc: f32[128,128])
        %a = load %x, %row, %k, 128, 64 {dims=[0,1]} : bf16[128,64]
        %b = load %x, %column, %k, 128, 64 {dims=[0,1]} : bf16[128,64]
        %other = abs %b : bf16[128,64]
        %right = arrange RIGHT {dims=[1,0]} : bf16[64,128]
        %next = dot %a, %right, %acc : f32[128,128]
        yield %next
      }
      store %out, %sum, %row, %column, 128, 128 {dims=[0,1]}
    }
  })";

Program packed(std::string_view pitch, std::string_view right, std::string_view arch = "sm_90a") {
  Program program =
      parse_valid_program(replaced(replaced(kSquare, "PITCH", pitch), "RIGHT", right));
  choose_packed_operands(program, gpu_target(arch));
  return parse_valid_program(
      print(plan_launches(program, std::vector<Config>(1), gpu_target(arch)).program));
}

TEST(PackOperands, CopiesAMisalignedTensorOnceForAllItsBoxes) {
  const Program program = packed("1025", "%b");
  ASSERT_EQ(program.kernels.size(), 2);
  EXPECT_EQ(find_all(*program.body, OpKind::Launch)[0]->attributes.integer("kernel"), 1);
  for (const Op* load : ops(program.kernels[0], OpKind::Load))
    EXPECT_EQ(load->operand(0)->name.substr(0, 8), "x_packed");
}

TEST(PackOperands, ComputesAnOperandOnceForAllRows) {
  const Program program = packed("1024", "%other");
  ASSERT_EQ(program.kernels.size(), 2);
  EXPECT_EQ(count_of(program.kernels[0], OpKind::Abs), 0);
  EXPECT_EQ(count_of(program.kernels[1], OpKind::Abs), 1);
}

TEST(PackOperands, LeavesAlignedBoxesAndTargetsWithNoRings) {
  EXPECT_EQ(packed("1024", "%b").kernels.size(), 1);
  EXPECT_EQ(packed("1025", "%b", "gfx942").kernels.size(), 1);
}

}  // namespace
}  // namespace tile
