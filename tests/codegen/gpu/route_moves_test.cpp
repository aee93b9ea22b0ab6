#include "codegen/gpu/layout/regrouping.h"
#include "tests/codegen/gpu_testing.h"

namespace tile {
namespace {

using ::testing::ElementsAre;

// Each of the 128 threads has four neighbours of the row.
Function picking(std::string_view index) {
  return scheduled("route_moves",
                   cat(R"(kernel @k {
    %px = param {alias=0, align=16} : ptr<f32>
    %py = param {alias=1, align=16} : ptr<f32>
    %x = tensor %px, 512, 1 : tensor<f32>
    %y = tensor %py, 512, 1 : tensor<f32>
    grid 1 { ^(%block: i32)
      %v = load %x, 0, 512 {dims=[0]} : f32[512]
      %i = iota : i32[512]
      %at = )",
                       index, R"( : i32[512]
      %w = pick %v, %at : f32[512]
      store %y, %w, 0, 512 {dims=[0]}
    }
  })"),
                   {.num_warps = 4});
}

TEST(RouteMoves, FlipsBitsOfRegistersAndOfThreads) {
  const Function function = picking("xor %i, 13");
  const Attributes& route = ops(function, OpKind::Pick).at(0)->attributes;
  EXPECT_THAT(route.ints("sources"), ElementsAre(1, 0, 3, 2));
  EXPECT_THAT(route.ints("partners"), ElementsAre(3, 3, 3, 3));
  EXPECT_EQ(count_of(function, OpKind::Stage), 0);
}

TEST(RouteMoves, ComputesAPartnerThatVaries) {
  const Function function = picking("and %i, -16");
  const Attributes& route = ops(function, OpKind::Pick).at(0)->attributes;
  EXPECT_THAT(route.ints("sources"), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(route.ints("partners"), ElementsAre(-1, -1, -1, -1));
}

TEST(RouteMoves, StagesWhatLeavesItsWarp) {
  for (const char* index : {"xor %i, 128", "add %i, 1", "cast %v"}) {
    const Function function = picking(index);
    EXPECT_FALSE(ops(function, OpKind::Pick).at(0)->attributes.has("sources")) << index;
    EXPECT_EQ(count_of(function, OpKind::Stage), 1) << index;
  }
}

std::string text_of(const Shape& shape, const Layout& layout) {
  return print(Type{TypeKind::Tile, DType::F32, shape, layout});
}

TEST(Regrouping, FollowsDigitsOfAnySize) {
  using enum Owner;
  const Layout row{{{{Register, 8, 1}, {Thread, 32, 1}, {Register, 7, 8}, {Thread, 4, 32}}}};
  const auto in_groups = [](LaneStep step) {
    return step.lanes < 128 ? LaneStep{1, step.lanes} : LaneStep{0, step.lanes / 128};
  };
  EXPECT_EQ(text_of({56, 128}, regrouped(row, {56, 128}, in_groups, 0)),
            "f32[56,128](t2*16 r7*8 t4*32, r8*1 t16*1)");
  EXPECT_EQ(text_of({7168}, with_registers_for(row, {{0, 128}})), text_of({7168}, row));
  EXPECT_EQ(text_of({128, 56}, dealt_layout(row, 0, 128)), "f32[128,56](t128*1, r56*1)");
}

}  // namespace
}  // namespace tile
