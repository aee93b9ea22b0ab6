#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

// Adds up tiles of %x for as long as `test` gives a true %more, from a first test of %m > 4.
std::string summing(std::string_view end, std::string_view test) {
  return cat(R"(
    %first = lt 4, %m : bool
    %start = constant {value=1.0} : f32[8]
    %last, %total = for 0, )",
             end,
             R"(, 8, %first, %start {while=1} : bool, f32[8] { ^(%i: i32, %goes: bool, %sum: f32[8])
      %left = sub %m, %i : i32
      %count = min %left, 8 : i32
      %v = load %x, 0, %i, 8 {dims=[1]} : f32[8]
      %w = mask %v, %count {dim=0, fill=3.0} : f32[8]
      %next = add %sum, %w : f32[8]
      )",
             test, R"(
      yield %more, %next
    }
    store %out, %total, 0, 0, 8 {dims=[1]})");
}

TEST(While, OfOneTripAtMostStaysALoop) {
  EXPECT_EQ(count_of(checked(simplify, summing("8", "%more = lt %i, 0 : bool")), OpKind::For), 1);
}

TEST(While, KeepsATestThatNeverChanges) {
  const Function function = checked(simplify, summing("32", "%more = and %goes, %goes : bool"));
  EXPECT_EQ(ForOp{find_all(*function.body, OpKind::For).at(0)}.carried_count(), 2);
}

TEST(While, IsNotSplit) {
  const auto split = [](Function& function) { split_loops(function); };
  EXPECT_EQ(count_of(checked(split, summing("64", "%more = lt %i, 16 : bool")), OpKind::For), 1);
}

}  // namespace
}  // namespace tile
