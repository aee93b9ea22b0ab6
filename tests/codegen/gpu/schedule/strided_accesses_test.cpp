#include "codegen/ir/access.h"
#include "tests/codegen/gpu_testing.h"
#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

using enum OpKind;

// Moves the lanes %base + 2 * i of a row of %x to those of %out.
std::string every_second(std::string_view base) {
  return cat(R"(
    %lanes = iota : i32[8]
    %live = lt %lanes, %m : bool[8]
    %doubled = mul %lanes, 2 : i32[8]
    %odd = add %n, 1 : i32
    %at = add %doubled, )",
             base, R"( : i32[8]
    %v = gather %x, %live, 3, %at : f32[8]
    scatter %out, %v, %live, 1, %at)");
}

TEST(BoxIndices, MakesBoxesOfIndicesThatStepByTwo) {
  const Function function = checked(box_indices, every_second("%odd"));
  EXPECT_EQ(count_of(function, Gather) + count_of(function, Scatter), 0);
  EXPECT_EQ(BoxAccess{ops(function, Load).at(0)}.tensor().rank(), 3);
}

TEST(BoxIndices, LeavesIndicesThatMayBeOddOrEven) {
  expect_left_alone(box_indices, kernel_with(every_second("%m")));
}

Function joined(std::string_view stores) {
  const auto pass = [](Function& function) {
    function.attributes.set("threads", 32);
    join_strided_boxes(function);
    simplify(function);
  };
  return checked(pass, cat(R"(
    %pairs = tensor %px, 2048, 2, 2, 1 : tensor<f32>
    %results = tensor %pout, 2048, 2, 2, 1 : tensor<f32>
    %count = min %m, 8 : i32
    %a = load %pairs, %n, 0, %count {dims=[0]} : f32[8]
    %b = load %pairs, %n, 1, %count {dims=[0]} : f32[8]
    store %results, %a, %n, 1, %count {dims=[0]}
    )",
                           stores));
}

TEST(JoinStridedBoxes, MovesBothHalvesOfPairsAtOnce) {
  const Function function = joined("store %results, %b, %n, 0, %count {dims=[0]}");
  ASSERT_EQ(count_of(function, Load), 1);
  EXPECT_EQ(ops(function, Load)[0]->result()->type.size(0), 16);
  EXPECT_EQ(count_of(function, Store), 1);
}

TEST(JoinStridedBoxes, LeavesStoresThatDifferOrAreReadInBetween) {
  EXPECT_EQ(count_of(joined("store %results, %b, %m, 0, %count {dims=[0]}"), Store), 2);
  EXPECT_EQ(count_of(joined(R"(%c = load %results, %n, 1, %count {dims=[0]} : f32[8]
                               store %results, %c, %n, 0, %count {dims=[0]})"),
                     Store),
            2);
}

}  // namespace
}  // namespace tile
