#include <cmath>

#include "tests/llvm/running.h"

namespace tile {
namespace {

using testing::ElementsAre;

AT_EACH_WIDTH(Tiles);

// Two vectors of 37 floats, which may alias, and a count.
std::string on_vectors(std::string_view body) {
  return cat(R"(kernel @k {
    %px = param {alias=0} : ptr<f32>
    %py = param {alias=0} : ptr<f32>
    %n = param : i32
    %x = tensor %px, 37, 1 : tensor<f32>
    %y = tensor %py, 37, 1 : tensor<f32>
    grid 1 { ^(%i: i32))",
             body, "\n}\n}");
}

int64_t same(int64_t i) { return i; }

TEST_P(Tiles, PickClampsItsIndicesAndReadsBeforeItWrites) {
  const Guarded<float> x(37, same);
  run(on_vectors(R"(
      %v = load %x, 0, 37 {dims=[0]} : f32[37]
      %lane = iota : i32[37]
      %from = sub %lane, 1 : i32[37]
      %moved = for 0, %n, 1, %v : f32[37] { ^(%k: i32, %now: f32[37])
        %next = pick %now, %from : f32[37]
        yield %next
      }
      %last = pick %v, 99 : f32
      %sum = add %moved, %last : f32[37]
      store %y, %sum, 0, 37 {dims=[0]})"),
      {x.address(), x.address(), {3}});
  for (int i = 0; i < 37; ++i) EXPECT_EQ(x[i], std::max(i - 3, 0) + 36);
}

TEST_P(Tiles, AWhileLoopEndsAtItsTestOrItsBound) {
  for (const auto& [bound, wanted] : {std::pair{0, 36}, {2, 144}, {1000, 1152}}) {
    const Guarded<float> x(37, same);
    run(on_vectors(R"(
        %v = load %x, 0, 37 {dims=[0]} : f32[37]
        %ended, %w = for 0, %n, 1, bool(1), %v {while=1} : bool, f32[37] { ^(%k: i32, %goes: bool, %now: f32[37])
          %next = add %now, %now : f32[37]
          %peak = reduce %next {combine="max", dim=0} : f32
          %more = lt %peak, f32(1000.0) : bool
          yield %more, %next
        }
        store %y, %w, 0, 37 {dims=[0]})"),
        {x.address(), x.address(), {bound}});
    EXPECT_EQ(x[36], wanted);
  }
}

TEST_P(Tiles, NothingFollowsAFailedAssertion) {
  for (const int count : {30, 31}) {
    const Guarded<float> x(37, same), y(37, [](int64_t) { return 0; });
    const int64_t outcome = run(on_vectors(R"(
        %v = load %x, 0, 37 {dims=[0]} : f32[37]
        %natural = le f32(0.0), %v : bool[37]
        assert %natural {message="first"}
        %small = lt %v, f32(30.0) : bool[37]
        %holds = mask %small, %n {dim=0, fill=1} : bool[37]
        assert %holds {message="second"}
        store %y, %v, 0, 37 {dims=[0]})"),
                                {x.address(), y.address(), {count}});
    EXPECT_EQ(outcome, count == 30 ? 1 : ~1);
    EXPECT_EQ(y[5], count == 30 ? 5 : 0);
  }
}

TEST_P(Tiles, PrintGivesALineForEachLiveLane) {
  const Guarded<float> x(37, [](int64_t i) { return static_cast<double>(i) / 2; });
  testing::internal::CaptureStdout();
  run(on_vectors(R"(
      %v = load %x, 0, 37 {dims=[0]} : f32[37]
      %wide = cast %v : f64[37]
      %lane = iota : i32[37]
      %live = lt %lane, %n : bool[37]
      print %live, %wide, i64(-7) {prefix="100%d"})"),
      {x.address(), x.address(), {2}});
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "100%d 0 -7\n100%d 0.5 -7\n");
}

TEST_P(Tiles, CompareAndSwapComparesBits) {
  const Guarded<float> x(37, [](int64_t i) { return i == 0 ? 0.0 : i == 1 ? -0.0 : NAN; });
  const Guarded<float> old(37, same);
  run(on_vectors(R"(
      %lane = iota : i32[3]
      %new = constant {value=5.0} : f32[3]
      %seen = atomic %x, %new, bool(1), %lane, f32(0.0) {combine="cas", order="acq_rel"} : f32[3]
      store %y, %seen, 0, 3 {dims=[0]})"),
      {x.address(), old.address(), {0}});
  EXPECT_THAT(x.first(2), ElementsAre(5, 0));
  EXPECT_THAT(old.first(2), ElementsAre(0, 0));
  EXPECT_TRUE(std::isnan(x[2]) && std::isnan(old[2]));
}

TEST_P(Tiles, AssemblyIsUnsupported) {
  EXPECT_THROW(run(on_vectors(R"(%r = asm %n {constraints="=r,r", pack=1, text="mov"} : i32)"), {}),
               Unsupported);
}

TEST_P(Tiles, ReduceAlongEitherDimensionInEitherOrder) {
  constexpr int64_t kRows = 19, kColumns = 150;
  const Guarded<int32_t> x(kRows * kColumns, [](int64_t i) { return i * 37 % 101 - 200; });
  for (const bool is_turned : {false, true}) {
    const Guarded<int32_t> sums(kRows), peaks(kColumns);
    run(with(R"(kernel @k {
      %px = param {alias=0} : ptr<i32>
      %ps = param {alias=1} : ptr<i32>
      %pp = param {alias=2} : ptr<i32>
      %x = tensor %px, 19, 150, $strides : tensor<i32>
      %s = tensor %ps, 19, 1 : tensor<i32>
      %p = tensor %pp, 150, 1 : tensor<i32>
      grid 1 { ^(%i: i32)
        %v = load %x, 0, 0, 19, 150 {dims=[0,1]} : i32[24,200]
        %sums = reduce %v {combine="add", dim=1} : i32[24]
        store %s, %sums, 0, 19 {dims=[0]}
        %live = mask %v, 19 {dim=0, fill=-2147483648} : i32[24,200]
        %peaks = reduce %live {combine="max", dim=0} : i32[200]
        store %p, %peaks, 0, 150 {dims=[0]}
      }
    })",
             {{"strides", is_turned ? "1, 19" : "150, 1"}}),
        {x.address(), sums.address(), peaks.address()});
    std::vector<int32_t> wanted_sums(kRows), wanted_peaks(kColumns, INT32_MIN);
    for (int64_t at = 0; at < kRows * kColumns; ++at) {
      wanted_sums[is_turned ? at % kRows : at / kColumns] += x[at];
      int32_t& peak = wanted_peaks[is_turned ? at / kRows : at % kColumns];
      peak = std::max(peak, x[at]);
    }
    EXPECT_EQ(sums.values(), wanted_sums);
    EXPECT_EQ(peaks.values(), wanted_peaks);
  }
}

TEST_P(Tiles, PaddingLoadsAsZeroAndCounts) {
  const Guarded<float> x(37, same), y(37);
  run(on_vectors(R"(
    %v = load %x, 0, %n {dims=[0]} : f32[64]
    %w = add %v, f32(1.0) : f32[64]
    %sum = reduce %w {combine="add", dim=0} : f32
    store %y, %sum, 0 {dims=[]})"),
      {x.address(), y.address(), {37}});
  EXPECT_EQ(y[0], 36 * 37 / 2 + 64);
}

TEST_P(Tiles, NaNWinsAMaximum) {
  const Guarded<float> x(37, [](int64_t i) { return i == 5 ? NAN : 1; }), y(37);
  run(on_vectors(R"(
    %v = load %x, 0, 37 {dims=[0]} : f32[37]
    %peak = reduce %v {combine="max", dim=0} : f32
    store %y, %peak, 0 {dims=[]})"),
      {x.address(), y.address(), {0}});
  EXPECT_TRUE(std::isnan(y[0]));
}

TEST_P(Tiles, ALoadHappensBeforeAnOverlappingStore) {
  const Guarded<float> x(37, same);
  run(on_vectors(R"(
    %v = load %x, 0, 36 {dims=[0]} : f32[36]
    store %y, %v, 1, 36 {dims=[0]})"),
      {x.address(), x.address(), {0}});
  for (int i = 1; i < 37; ++i) EXPECT_EQ(x[i], i - 1);
}

TEST_P(Tiles, CarriedTilesSwap) {
  const Guarded<float> x(37, same), y(37);
  run(on_vectors(R"(
    %v = load %x, 0, 37 {dims=[0]} : f32[40]
    %zero = constant {value=0.0} : f32[40]
    %p, %q = for 0, %n, 1, %zero, %v : f32[40], f32[40] { ^(%j: i32, %a: f32[40], %b: f32[40])
      %c = add %a, %b : f32[40]
      yield %b, %c
    }
    %r, %s = for 0, 3, 1, %p, %q : f32[40], f32[40] { ^(%k: i32, %d: f32[40], %e: f32[40])
      yield %e, %d
    }
    store %y, %s, 0, 37 {dims=[0]})"),
      {x.address(), y.address(), {10}});
  for (int i = 0; i < 37; ++i) EXPECT_EQ(y[i], 55 * i);
}

TEST_P(Tiles, ACarriedTileIsTransposedWhole) {
  const Guarded<float> x(37, same), y(37);
  run(on_vectors(R"(
    %v = load %x, 0, 6, 6 {dims=[0,-1]} : f32[6,6]
    %p = for 0, %n, 1, %v : f32[6,6] { ^(%j: i32, %a: f32[6,6])
      %t = arrange %a {dims=[1,0]} : f32[6,6]
      %c = add %t, f32(1.0) : f32[6,6]
      yield %c
    }
    %sums = reduce %p {combine="add", dim=0} : f32[6]
    store %y, %sums, 0, 6 {dims=[0]})"),
      {x.address(), y.address(), {3}});
  for (int i = 0; i < 6; ++i) EXPECT_EQ(y[i], 6 * (i + 3));
}

TEST_P(Tiles, BranchesGiveTilesAndScalars) {
  for (const int64_t n : {0, 1}) {
    const Guarded<float> x(37, same), y(37);
    run(on_vectors(R"(
      %v = load %x, 0, 37 {dims=[0]} : f32[37]
      %test = lt 0, %n : bool
      %w, %gain = if %test : f32[37], f32 {
        %negated = neg %v : f32[37]
        yield %negated, f32(2.0)
      } {
        yield %v, f32(3.0)
      }
      %r = mul %w, %gain : f32[37]
      store %y, %r, 0, 37 {dims=[0]})"),
        {x.address(), y.address(), {n}});
    EXPECT_EQ(y[36], n == 1 ? -72 : 108);
  }
}

TEST_P(Tiles, GatherAndScatterSkipMaskedLanes) {
  const Guarded<float> x(37, same), y(37);
  run(on_vectors(R"(
    %lanes = iota : i32[64]
    %live = lt %lanes, %n : bool[64]
    %shifted = add %lanes, 20 : i32[64]
    %doubled = mul %lanes, 2 : i32[64]
    %run = gather %x, %live, %shifted : f32[64]
    %apart = gather %x, %live, %doubled : f32[64]
    %sum = add %run, %apart : f32[64]
    scatter %y, %sum, %live, %doubled)"),
      {x.address(), y.address(), {17}});
  for (int i = 0; i < 37; ++i) EXPECT_EQ(y[i], i % 2 == 0 && i < 34 ? i + i / 2 + 20 : 0);
}

TEST_P(Tiles, AMaskGuardsALoadAndAStore) {
  const Guarded<float> x(37, same), y(37);
  run(on_vectors(R"(
    %lanes = iota : i32[64]
    %live = lt %lanes, %n : bool[64]
    %v = load %x, 0, 64, %live {dims=[0]} : f32[64]
    store %y, %v, 0, 64, %live {dims=[0]})"),
      {x.address(), y.address(), {37}});
  EXPECT_EQ(y.values(), x.values());
}

TEST_P(Tiles, AtomicsMeetEveryLane) {
  const Guarded<float> x(37, same), y(37);
  run(on_vectors(R"(
    %lanes = iota : i32[64]
    %live = lt %lanes, %n : bool[64]
    %bins = mod %lanes, 2 : i32[64]
    %v = load %x, 0, 37 {dims=[0]} : f32[64]
    %old = atomic %y, %v, %live, %bins {combine="add", order="acq_rel"} : f32[64]
    store %x, %old, 0, 6 {dims=[0]})"),
      {x.address(), y.address(), {6}});
  EXPECT_THAT(y.first(3), ElementsAre(6, 9, 0));
  EXPECT_THAT(x.first(6), ElementsAre(0, 0, 0, 1, 2, 4));
}

}  // namespace
}  // namespace tile
