#include "codegen/trace/host/facts.h"
#include "codegen/trace/host/tracer.h"
#include "tests/codegen/program_testing.h"

namespace tile::host {
namespace {

class HostTracing : public testing::Test {
 protected:
  Tensor tensor(const Ints& geometry, int64_t address = 4096) {
    return tracer.add_tensor("float32", "cpu", address, geometry,
                             std::vector(geometry.size(), true));
  }
  static size_t guards(const Tensor& x) { return count_of(x.builder->program(), OpKind::Guard); }

  HostTracer tracer{"test", Generality::Exact, {}};
};

TEST_F(HostTracing, AGuardMakesLaterExpressionsOne) {
  const Tensor x = tensor({6, 6, 6, 1});
  const Symbol rows = x.shape()[0] * 4;
  const Symbol columns = 4 * x.shape()[1];
  EXPECT_FALSE(are_identical(rows, columns));
  EXPECT_TRUE(x.shape()[0] == x.shape()[1]);
  EXPECT_TRUE(are_identical(rows, columns));
  x.shape()[1].specialize();
  EXPECT_TRUE(are_identical(rows, 24));
}

TEST_F(HostTracing, AGuardIsMadeOnce) {
  const Tensor x = tensor({6, 1});
  const size_t before = guards(x);
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(x.shape()[0] < 10);
  EXPECT_EQ(guards(x), before + 1);
}

TEST_F(HostTracing, PythonComputesWhatWouldRaiseOrWrap) {
  const Symbol n = tracer.add_number(int64_t{1} << 40, true);
  const Symbol zero = tracer.add_number(0, true);
  EXPECT_FALSE(compute(OpKind::FloorDiv, {n, zero}));
  EXPECT_FALSE(compute(OpKind::Sqrt, {0 - n}));
  EXPECT_FALSE(compute(OpKind::And, {n, Symbol::real(1)}));
  EXPECT_EQ(apply(OpKind::Div, {n, 1 << 30}).hint().as_float(), 1024);
  EXPECT_FALSE(exact_product({n, n}));
  EXPECT_TRUE(are_identical(n, int64_t{1} << 40));
  EXPECT_THROW(n * n, Untraceable);
}

TEST_F(HostTracing, ALongChainNeedsNoStack) {
  const Tensor x = tensor({6, 1});
  Symbol sum = x.shape()[0];
  for (int i = 0; i < 200'000; ++i) sum = sum + 1;
  x.shape()[0].specialize();
  EXPECT_TRUE(are_identical(sum, 200'006));
}

TEST_F(HostTracing, ALongChainWithAGuardAtEachStepTakesLinearTime) {
  const Symbol size = tensor({6, 1}).shape()[0];
  Symbol sum = size;
  for (int i = 0; i < 50'000; ++i) {
    sum = sum + 1;
    ASSERT_TRUE(sum > 0);
  }
  size.specialize();
  EXPECT_TRUE(are_identical(sum, 50'006));
}

TEST_F(HostTracing, AViewKeepsItsSizesSymbolic) {
  const Tensor x = tensor({4, 6, 6, 1});
  const auto flat = view(x, {-1});
  ASSERT_TRUE(flat.has_value());
  const Symbol length = flat->shape()[0];  // NOLINT(bugprone-unchecked-optional-access)
  EXPECT_EQ(length.hint().as_int(), 24);
  EXPECT_NE(length.builder(), nullptr);
  EXPECT_FALSE(view(permute(x, {1, 0}), {-1}));
  EXPECT_THROW(view(x, {5, -1}), Untraceable);
  EXPECT_THROW(select_index(x, 0, 4), Untraceable);
  EXPECT_THROW(permute(x, {0, 0}), Untraceable);
}

TEST_F(HostTracing, FactsFollowTheAlignmentOfRows) {
  const Tensor x = tensor({8, 6, 12, 1});
  EXPECT_EQ(param_facts(x.stride()[0]), Attributes({{"min", 0}, {"multiple_of", 4}}));
  EXPECT_EQ(param_facts(x.shape()[0]), Attributes({{"min", 0}}));
  EXPECT_EQ(pointer_facts(x).integer("align"), 16);
  EXPECT_EQ(pointer_facts(narrow(x, 1, 1, 2)).integer("align"), 4);
  EXPECT_EQ(param_dtype(x.shape()[0]), DType::I32);
  EXPECT_EQ(param_dtype(tracer.add_number(3, true)), DType::I64);
}

TEST_F(HostTracing, OnlyOverlapWithAWrittenArgumentMakesAnAlias) {
  tensor({8, 1}, 4096);
  const Tensor written = tensor({8, 1}, 4100);
  tensor({8, 1}, 8192);
  tensor({8, 1}, 8192);
  tracer.call("aten::zero_", "", {{written, {{"written", 1}}}});
  EXPECT_EQ(tracer.find_aliases(), (Aliases{{1, 0}}));
}

TEST_F(HostTracing, TheProgramHoldsOnlyWhatItNeeds) {
  const Tensor x = tensor({6, 1});
  const Symbol unused = x.shape()[0] * 3;
  const Tensor out = tracer.allocate({x.shape()[0] + 1}, "float32", "cpu", std::nullopt);
  EXPECT_TRUE(x.shape()[0] == 6);
  const Program program = parse_valid_program(print(tracer.finish({out})));
  EXPECT_EQ(count_of(program, OpKind::Mul), 0);
  EXPECT_EQ(constant_int(Strided{program.results()[0]}.sizes()[0]), 7);
  EXPECT_TRUE(are_identical(unused, 18));
}

}  // namespace
}  // namespace tile::host
