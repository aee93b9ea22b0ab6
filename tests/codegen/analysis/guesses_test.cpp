#include "codegen/analysis/guesses.h"

#include "codegen/analysis/dependence.h"
#include "tests/codegen/ir_testing.h"

namespace tile {
namespace {

// Each of 8 programs walks a range of the 4096 rows of %x, in tiles of 16.
Function walking(std::string_view bounds) {
  Function function = parse_valid(cat(R"(kernel @walk {
    axis rows {hint=1024, size=16}
    %px = param {alias=0} : ptr<f32>
    %pt = param {alias=1} : ptr<i32>
    %n = param : i32
    %x = tensor %px, 4096, 1 : tensor<f32>
    %table = tensor %pt, 9, 1 : tensor<i32>
    grid 8 { ^(%i: i32)
      %next = add %i, 1 : i32
      %own = load %table, %i {dims=[]} : i32
      %later = load %table, %next {dims=[]} : i32
      %causal = mul %next, 32 : i32
      for )",
                                      bounds, R"(, 16 {axis=0} { ^(%row: i32)
        %v = load %x, %row, 16 {dims=[0]} : f32[rows]
        store %x, %v, %row, 16 {dims=[0]}
        yield
      }
    }
  })"));
  guess_unknowns(function);
  return function;
}

double trips_of(std::string_view bounds) {
  const Function function = walking(bounds);
  return count_runs(grid_of(function), 8).at(&ops(function, OpKind::For)[0]->body());
}

TEST(Guesses, AParamIsAsLongAsItsAxisHints) { EXPECT_EQ(trips_of("0, %n"), 64); }

TEST(Guesses, ALoopThatGrowsWithTheProgramCountsItsMean) { EXPECT_EQ(trips_of("0, %causal"), 9); }

TEST(Guesses, SegmentsShareTheirTensor) {
  EXPECT_NEAR(trips_of("%own, %later"), 32, 1);
  EXPECT_EQ(walking("%own, %later").axes[0].attributes.integer("hint"), 512);
}

TEST(Guesses, ALengthFillsMostOfItsTensor) { EXPECT_NEAR(trips_of("0, %own"), 192, 2); }

}  // namespace
}  // namespace tile
