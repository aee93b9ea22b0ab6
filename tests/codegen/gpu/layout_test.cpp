#include "codegen/gpu/layout/layouts.h"
#include "tests/codegen/gpu_testing.h"

namespace tile {
namespace {

using enum OpKind;

TEST(Layouts, NeedNoPowerOfTwo) {
  const auto text = [](const Shape& shape, const Layout& layout) {
    return print(Type{TypeKind::Tile, DType::F32, shape, layout});
  };
  EXPECT_EQ(text({128, 176}, accumulator_layout({128, 176}, 256)),
            "f32[128,176](t8*4 r2*2 t8*32, r2*1 t4*1 r22*4)");
  EXPECT_EQ(text({7168}, coalesced_layout({7168}, 0, 8, 128, 32)), "f32[7168](r8*1 t128*1 r7*8)");
}

TEST(Layouts, KeepARowInOneWarpIfThereAreRowsEnough) {
  EXPECT_EQ(warps_along(coalesced_layout({4, 1024}, 1, 8, 128, 32), 1, 32), 1);
  EXPECT_EQ(warps_along(coalesced_layout({2, 1024}, 1, 8, 128, 32), 1, 32), 2);
}

TEST(AssignLayouts, ChainsWarpDotsInRegisters) {
  for (const char* arch : {"sm_80", "gfx942"}) {
    const Function function = scheduled("assign_layouts", kAttention, {}, arch);
    EXPECT_EQ(count_of(function, Convert), 0) << arch;
    EXPECT_TRUE(ops(function, WarpDot)[1]->operand(0)->type.is_tile()) << arch;
  }
}

TEST(AssignLayouts, ConvertsNothingInAttention) {
  EXPECT_EQ(count_of(scheduled("assign_layouts", kAttention), Convert), 0);
}

TEST(AssignLayouts, TransposesThroughSharedMemory) {
  const Function function = scheduled("assign_layouts", R"(kernel @transpose {
    %px = param {alias=0, align=16} : ptr<f32>
    %py = param {alias=1, align=16} : ptr<f32>
    %x = tensor %px, 64, 64, 64, 1 : tensor<f32>
    %y = tensor %py, 64, 64, 1, 64 : tensor<f32>
    grid 1 { ^(%i: i32)
      %v = load %x, 0, 0, 64, 64 {dims=[0,1]} : f32[64,64]
      store %y, %v, 0, 0, 64, 64 {dims=[0,1]}
    }
  })");
  EXPECT_EQ(count_of(function, Convert), 1);
}

// Each thread holds 64 elements of the row: 32 registers as they are loaded, and 64 as f32.
constexpr const char* kWideRow = R"(kernel @k {threads=128} {
  %px = param {alias=0, align=16} : ptr<bf16>
  %py = param {alias=1, align=16} : ptr<f32>
  %x = tensor %px, 8192, 1 : tensor<bf16>
  %y = tensor %py, 8192, 1 : tensor<f32>
  grid 1 { ^(%i: i32)
    %h = load %x, 0, 8192 {dims=[0]} : bf16[8192](r8*1 t128*1 r8*8)
    %v = cast %h : f32[8192](r8*1 t128*1 r8*8)
    %top = reduce %v {combine="max", dim=0} : f32
    %centred = sub %v, %top : f32[8192](r8*1 t128*1 r8*8)
    store %y, %centred, 0, 8192 {dims=[0]}
  }
})";

TEST(KeepPacked, WidensALoadedRowAgainAfterItsReduction) {
  const Function function = after(with(keep_packed, gpu_target("sm_90a")), kWideRow);
  EXPECT_EQ(sequence(*function.body, {Load, Cast, Reduce, Pin, Sub}),
            "load cast reduce pin cast sub");
  EXPECT_THAT(print(function), HasSubstr("least_blocks=8"));
}

TEST(KeepPacked, LeavesWhatIsCostlyToRepeatOrTakesFewRegisters) {
  const auto pass = with(keep_packed, gpu_target("sm_90a"));
  expect_left_alone(pass, replaced(kWideRow, "%v = cast %h",
                                   "%w = cast %h : f32[8192](r8*1 t128*1 r8*8)\n %v = tanh %w"));
  expect_left_alone(pass, replaced(replaced(kWideRow, "8192", "4096"), "r8*8", "r4*8"));
}

}  // namespace
}  // namespace tile
