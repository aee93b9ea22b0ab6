#include "codegen/analysis/integers.h"

#include "codegen/analysis/axes.h"
#include "tests/codegen/ir_testing.h"

namespace tile {
namespace {

class IntegersTest : public testing::Test {
 protected:
  Value* value(std::string_view name) {
    Value* found = nullptr;
    for_each_value(*function_.body, [&](Value* v) { found = v->name == name ? v : found; });
    return found;
  }
  Affine of(std::string_view name) { return Affine::of(value(name)); }

  Function function_ = parse_valid(R"(kernel @k {
    %p = param : ptr<i32>
    %n = param {min=0, multiple_of=64} : i32
    %m = param {max=1000, min=0} : i32
    %t = tensor %p, 1, 1 : tensor<i32>
    %up = add %m, 63 : i32
    %blocks = floordiv %up, 64 : i32
    grid %blocks { ^(%g: i32)
      %origin = mul %g, 64 : i32
      %wide = cast %origin : i64
      %hash = mul %g, 1103515245 : i32
      %data = load %t, 0 {dims=[]} : i32
      %more = add %data, 1 : i32
      %sixes = mul %data, 6 : i32
      %low = and %data, 15 : i32
      %rest = mod %data, 7 : i32
      %a = min %m, %n : i32
      %b = min %up, %n : i32
      for 0, %n, 64 { ^(%i: i32)
        %twice = add %i, %i : i32
        %sum = sub %twice, %up : i32
        yield
      }
      for 5, 30, 10 { ^(%j: i32)
        yield
      }
    }
  })");
};

TEST_F(IntegersTest, FlattensSums) {
  const Affine sum = of("sum");
  EXPECT_EQ(sum.constant, -63);
  EXPECT_EQ(sum.coefficient(value("i")), 2);
  EXPECT_EQ(sum.coefficient(value("m")), -1);
  EXPECT_EQ(of("wide").coefficient(value("g")), 64);
}

TEST_F(IntegersTest, BuildsWhatItFlattened) {
  Builder builder = Builder::after(value("sum")->op);
  const Affine rest = Affine::of(of("sum").build(builder, DType::I64)) - of("sum");
  EXPECT_TRUE(rest.is_constant() && rest.constant == 0);
  verify(function_);
}

TEST_F(IntegersTest, FindsDivisors) {
  EXPECT_EQ(known_divisor(value("twice")), 128);
  EXPECT_EQ(known_divisor(value("j")), 5);
  EXPECT_EQ(known_divisor(value("up")), 1);
  EXPECT_EQ(known_divisor(value("sixes")), 2);  // Wrapping loses the 3.
}

TEST_F(IntegersTest, BoundsIndicesTightly) {
  EXPECT_TRUE(provably_at_most(of("i") + 64, of("n")));
  EXPECT_FALSE(provably_at_most(of("i") + 65, of("n")));
  EXPECT_TRUE(provably_at_most(of("origin") + 1, of("m")));
  EXPECT_FALSE(provably_at_most(of("origin") + 2, of("m")));
  EXPECT_TRUE(provably_at_most(of("origin"), 960));
  EXPECT_FALSE(provably_at_most(of("origin"), 959));
  EXPECT_TRUE(provably_at_most(of("j"), 25));
  EXPECT_FALSE(provably_at_most(of("j"), 24));
}

TEST_F(IntegersTest, SeesThroughMinima) {
  EXPECT_TRUE(provably_at_most(of("a"), of("b")));
  EXPECT_FALSE(provably_at_most(of("b"), of("a")));
}

TEST_F(IntegersTest, LeavesAloneWhatMayWrap) {
  EXPECT_FALSE(provably_at_most(of("data"), of("more")));
  EXPECT_FALSE(provably_at_most(0, of("hash")));
  EXPECT_TRUE(provably_at_most(of("low"), 15));
  EXPECT_TRUE(provably_at_most(0, of("rest")) && provably_at_most(of("rest"), 6));
}

}  // namespace
}  // namespace tile
