#include <cmath>

#include "tests/llvm/emulated_tiles.h"
#include "tests/llvm/running.h"

namespace tile {
namespace {

// out = 1 + a @ b for 2 matrices, in tiles that the sizes need not divide.
constexpr const char* kMatmul = R"(kernel @matmul {
  %pa = param {alias=0} : ptr<$in>
  %pb = param {alias=1} : ptr<$in>
  %pc = param {alias=2} : ptr<$out>
  %m = param : i32
  %n = param : i32
  %k = param : i32
  %mk = mul %m, %k : i32
  %kn = mul %k, %n : i32
  %mn = mul %m, %n : i32
  %a = tensor %pa, 2, %m, %k, %mk, $left : tensor<$in>
  %b = tensor %pb, 2, %k, %n, %kn, $right : tensor<$in>
  %c = tensor %pc, 2, %m, %n, %mn, %n, 1 : tensor<$out>
  grid 2, 2 { ^(%i: i32, %j: i32)
    %row = mul %i, $M : i32
    %column = mul %j, $N : i32
    %one = cast i8(1) : $out
    %ones = arrange %one {dims=[-1,-1,-1]} : $out[2,$M,$N]
    %below = sub %m, %row : i32
    %rows = min %below, $M : i32
    %beside = sub %n, %column : i32
    %columns = min %beside, $N : i32
    %total = for 0, %k, $K, %ones : $out[2,$M,$N] { ^(%at: i32, %acc: $out[2,$M,$N])
      %rest = sub %k, %at : i32
      %depth = min %rest, $K : i32
      %x = load %a, 0, %row, %at, 2, %rows, %depth {dims=[0,1,2]} : $in[2,$M,$K]
      %y = load %b, 0, %at, %column, 2, %depth, %columns {dims=[0,1,2]} : $in[2,$K,$N]
      %next = dot %x, %y, %acc : $out[2,$M,$N]
      yield %next
    }
    store %c, %total, 0, %row, %column, 2, %rows, %columns {dims=[0,1,2]}
  }
})";

struct Sizes {
  int64_t m, n, k;
};

// The upper half of a float.
struct Bf16 {
  explicit Bf16(double x) : bits(std::bit_cast<uint32_t>(static_cast<float>(x)) >> 16) {}
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

// `special`, unless it is 0, stands at the end of the first row of `a` and the first column of `b`.
template <class In, class Out>
void check(const Target& target, const char* in, const char* out, Sizes tile, int turned,
           double special = 0) {
  const bool turn_a = turned / 2 == 1, turn_b = turned % 2 == 1;
  const int64_t m = tile.m + tile.m / 2, n = tile.n + tile.n / 3;
  const int64_t k = (2 * tile.k + tile.k / 2) | 1;
  const Guarded<In> a(2 * m * k, [](int64_t i) { return static_cast<double>(i * 7 % 11 - 5); });
  const Guarded<In> b(2 * k * n, [](int64_t i) { return static_cast<double>(i * 5 % 13 - 6); });
  const Guarded<Out> c(2 * m * n);
  if (special != 0) a[(k - 1) * (turn_a ? m : 1)] = b[(k - 1) * (turn_b ? 1 : n)] = In(special);
  run_on(target,
         with(kMatmul, {{"in", in},
                        {"out", out},
                        {"M", cat(tile.m)},
                        {"N", cat(tile.n)},
                        {"K", cat(tile.k)},
                        {"left", turn_a ? "1, %m" : "%k, 1"},
                        {"right", turn_b ? "1, %k" : "%n, 1"}}),
         {a.address(), b.address(), c.address(), {m}, {n}, {k}});
  for (int64_t at = 0; at < 2 * m * n; ++at) {
    const int64_t batch = at / (m * n), i = at / n % m, j = at % n;
    Out sum = 1;
    for (int64_t l = 0; l < k; ++l) {
      sum += static_cast<Out>(a[batch * m * k + (turn_a ? l * m + i : i * k + l)]) *
             static_cast<Out>(b[batch * k * n + (turn_b ? j * k + l : l * n + j)]);
    }
    ASSERT_TRUE(c[at] == sum || (std::isnan(c[at]) && std::isnan(sum)))
        << c[at] << " is not " << sum << " in " << tile.m << "x" << tile.n << "x" << tile.k << " "
        << turn_a << turn_b << " at " << at;
  }
}

AT_EACH_WIDTH(Dots);

TEST_P(Dots, TakeAnyShapeAndEitherOrder) {
  for (const Sizes tile : {Sizes{32, 64, 32},
                           {17, 80, 21},
                           {5, 3, 2},
                           {1, 48, 160},
                           {40, 1, 24},
                           {16, 16, 1},
                           {40, 16, 24},
                           {33, 3, 20}}) {
    for (const int turned : {0, 1, 2, 3}) check<float, float>(target(), "f32", "f32", tile, turned);
  }
}

TEST_P(Dots, TakeDoublesAndIntegers) {
  check<double, double>(target(), "f64", "f64", {20, 48, 24}, 3);
  check<int8_t, int32_t>(target(), "i8", "i32", {20, 48, 24}, 1);
}

class MatrixUnits : public testing::TestWithParam<MatrixUnit> {
 protected:
  void SetUp() override {
    const std::vector<std::string> features = host_features();
    const auto has = [&](const char* name) { return std::ranges::count(features, name) > 0; };
    const bool has_tiles = has("x86_64") && has("amx-bf16") == has("amx-permission");
    if (GetParam() == MatrixUnit::Amx ? !has_tiles : !has("avx512bf16"))
      GTEST_SKIP() << "this processor can neither run nor emulate the unit";
  }
  void TearDown() override { EXPECT_TRUE(EmulatedTiles::are_released()); }

  Target target_{.vector_bytes = 64,
                 .registers = 32,
                 .matrix_unit = GetParam(),
                 .matrix_inputs = int64_t{1} << static_cast<int>(DType::BF16)};
  EmulatedTiles emulated_;
};
INSTANTIATE_TEST_SUITE_P(Of, MatrixUnits, testing::Values(MatrixUnit::Avx512Bf16, MatrixUnit::Amx));

TEST_P(MatrixUnits, TakeAnyShapeAndEitherOrder) {
  for (const Sizes tile : {Sizes{48, 64, 64}, {16, 40, 33}, {32, 12, 50}, {17, 16, 32}}) {
    for (const int turned : {0, 1, 2, 3}) check<Bf16, float>(target_, "bf16", "f32", tile, turned);
  }
}

TEST_P(MatrixUnits, NeverMultiplyPaddingByInfinity) {
  for (const double special : {HUGE_VAL, std::nan("")}) {
    for (const int turned : {0, 3})
      check<Bf16, float>(target_, "bf16", "f32", {16, 16, 34}, turned, special);
  }
}

TEST_P(MatrixUnits, TakeDenormalsForZero) {
  const Guarded<Bf16> a(64, [](int64_t) { return 0x1p-130; });
  const Guarded<Bf16> b(64, [](int64_t) { return 0x1p127; });
  const Guarded<float> c(2);
  const std::string text = with(kMatmul, {{"in", "bf16"},
                                          {"out", "f32"},
                                          {"M", "32"},
                                          {"N", "32"},
                                          {"K", "32"},
                                          {"left", "%k, 1"},
                                          {"right", "%n, 1"}});
  const std::vector<Scalar> arguments{a.address(), b.address(), c.address(), {1}, {1}, {32}};
  run_on(target_, text, arguments);
  EXPECT_EQ(c[0], 1);
  run_on(host_target(32), text, arguments);
  EXPECT_EQ(c[0], 5);
}

TEST_P(MatrixUnits, AreAmongTheFeaturesThatCodeRequires) {
  const std::vector<std::string> features = required_features(target_);
  const bool has_tiles = GetParam() == MatrixUnit::Amx;
  EXPECT_THAT(features, testing::Contains(has_tiles ? "amx-bf16" : "avx512bf16"));
  EXPECT_EQ(std::ranges::count(features, "amx-permission") == 1, has_tiles);
}

}  // namespace
}  // namespace tile
