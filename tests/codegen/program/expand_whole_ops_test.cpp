#include <algorithm>
#include <cmath>
#include <numeric>

#include "codegen/program/passes.h"
#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

using ::testing::ElementsAreArray;
using Row = std::vector<double>;

constexpr int kLanes = 11;

// The body has the first row of %x as %a, and its result %r goes to the first row of %out.
std::string on_a_row(std::string_view body) {
  return kernel_with(cat(R"(
    %size = block_size {axis=0} : i32
    %a = load %x, 0, 0, %size {dims=[1]} : f32[row]
    %lanes = iota : i32[row]
    )",
                         body, "\nstore %out, %r, 0, 0, %size {dims=[1]}"),
                     "axis row {slot=0}\n");
}

void expand_kernel(Function& kernel) {
  Program program;
  program.kernels.push_back(std::move(kernel));
  expand_whole_ops(program);
  kernel = std::move(program.kernels[0]);
}

struct Outcome {
  Function expanded;
  Row given;
  Row result;
};

// With spare lanes, which must not reach the live ones.
Outcome run(std::string_view body) {
  Function function = after(expand_kernel, on_a_row(body));
  walk(*function.body, [](const Op* op) { EXPECT_FALSE(has_trait(op->kind, kWhole)); });
  Memory memory = interpret(bound(function, {.block_sizes = {kLanes}}, 2), {0, 0});
  for (Row& elements : memory) elements.resize(kLanes);
  return {std::move(function), memory[0], memory[2]};
}

TEST(ExpandWholeOps, ACompositeBecomesItsFormula) {
  auto [function, want, got] = run(R"(%r = composite %a, f32(0.5) {name="leaky_relu"} : f32[row])");
  for (double& x : want) x = x > 0 ? x : x / 2;
  EXPECT_EQ(got, want);
  EXPECT_THAT(print(function), HasSubstr("%r = select"));
}

TEST(ExpandWholeOps, ACumulativeSumSaysThatItIsOne) {
  auto [function, want, got] = run(R"(
    %r = associative_scan %a, %size {combine="add", dim=0, reverse=1} : f32[row] )"
                                   R"({ ^(%p: f32[row], %q: f32[row])
      %sum = add %p, %q : f32[row]
      yield %sum
    })");
  std::partial_sum(want.rbegin(), want.rend(), want.rbegin());
  EXPECT_EQ(got, want);
  EXPECT_THAT(print(function), HasSubstr(R"({dim=0, reverse=1, scan="add"})"));
}

TEST(ExpandWholeOps, AScanPassesOverGapsAndMayHoldAComposite) {
  const auto [function, given, got] = run(R"(
    %live = ne %lanes, 4 : bool[row]
    %r = associative_scan %a, %size, %live {dim=0} : f32[row] { ^(%p: f32[row], %q: f32[row])
      %most = composite %p, %q {name="fmax"} : f32[row]
      yield %most
    })");
  double most = given[0];
  for (int i = 0; i < kLanes; ++i) {
    if (i != 4) most = std::max(most, given[i]);
    EXPECT_EQ(got[i], most) << i;
  }
}

TEST(ExpandWholeOps, AFoldKeepsTheOrderOfItsLanes) {
  const auto [function, given, got] =
      run(R"(
    %r, %place = fold %a, %lanes, %size {dim=0} : f32[row], i32[row] )"
          R"({ ^(%p: f32[row], %i: i32[row], %q: f32[row], %j: i32[row])
      %in_order = lt %i, %j : bool[row]
      %later = select %in_order, %q, %p : f32[row]
      yield %later, %j
    })");
  EXPECT_EQ(got[0], given.back());
}

TEST(ExpandWholeOps, ASortIsStable) {
  const auto [function, given, got] = run(R"(
    %keys = floor %a : f32[row]
    %sorted, %order = sort %keys, %lanes, %size {descending=1, dim=0} : f32[row], i32[row]
    %r = cast %order : f32[row])");
  std::vector<int> want(kLanes);
  std::iota(want.begin(), want.end(), 0);
  std::ranges::stable_sort(want, std::greater{}, [&](int i) { return std::floor(given[i]); });
  EXPECT_THAT(got, ElementsAreArray(want));
}

TEST(WholeOps, KeepAResultThatOnlyTheirBlockNeeds) {
  const auto sweep = [](Function& function) { remove_dead_code(*function.body); };
  const Function function =
      after(sweep, on_a_row(R"(
    %unused, %r = fold %a, %a, %size {dim=0} : f32[row], f32[row] )"
                            R"({ ^(%p: f32[row], %i: f32[row], %q: f32[row], %j: f32[row])
      yield %p, %q
    })"));
  EXPECT_EQ(find_all(*function.body, OpKind::Fold).at(0)->results.size(), 2);
}

TEST(WholeOps, AreVerified) {
  const auto refuses = [](std::string_view body, const char* message) {
    EXPECT_THAT([&] { parse_valid(on_a_row(body)); },
                testing::ThrowsMessage<InternalError>(HasSubstr(message)));
  };
  refuses(R"(%r = composite %a {name="rely"} : f32[row])", "no such function");
  refuses(R"(%r = composite %a, %a {name="relu"} : f32[row])", "takes 1 operands");
  refuses("%r, %s = sort %a, %a, %size {dim=0} : f32[row], f32[row]", "bad positions");
  refuses("%r, %s = sort %a, %lanes, %lanes {dim=0} : f32[row], i32[row]", "and a count");
  refuses("%r = fold %a, %size {dim=0} : f32[row] { ^(%p: f32[row])\n yield %p\n}",
          "two arguments");
}

}  // namespace
}  // namespace tile
