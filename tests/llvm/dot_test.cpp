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

class Dots : public AtEachWidth {
 protected:
  template <class In, class Out>
  static void check(const char* in, const char* out, Sizes tile, bool turn_a, bool turn_b) {
    const int64_t m = tile.m + tile.m / 2, n = tile.n + tile.n / 3, k = 2 * tile.k + tile.k / 2;
    const Guarded<In> a(2 * m * k, [](int64_t i) { return i * 7 % 11 - 5; });
    const Guarded<In> b(2 * k * n, [](int64_t i) { return i * 5 % 13 - 6; });
    const Guarded<Out> c(2 * m * n);
    run(with(kMatmul, {{"in", in},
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
        sum += a[batch * m * k + (turn_a ? l * m + i : i * k + l)] *
               b[batch * k * n + (turn_b ? j * k + l : l * n + j)];
      }
      ASSERT_EQ(c[at], sum) << tile.m << "x" << tile.n << "x" << tile.k << " " << turn_a << turn_b
                            << " at " << at;
    }
  }
};
INSTANTIATE_TEST_SUITE_P(Bytes, Dots, testing::Values(16, 32, 64),
                         testing::PrintToStringParamName());

TEST_P(Dots, TakeAnyShapeAndEitherOrder) {
  for (const Sizes tile :
       {Sizes{32, 64, 32}, {17, 80, 21}, {5, 3, 2}, {1, 48, 160}, {40, 1, 24}, {16, 16, 1}}) {
    for (const int turned : {0, 1, 2, 3})
      check<float, float>("f32", "f32", tile, turned / 2 == 1, turned % 2 == 1);
  }
}

TEST_P(Dots, TakeDoublesAndIntegers) {
  check<double, double>("f64", "f64", {20, 48, 24}, true, true);
  check<int8_t, int32_t>("i8", "i32", {20, 48, 24}, false, true);
}

}  // namespace
}  // namespace tile
