#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

// Copies a row of %x in tiles of 8, in a grid or in a loop.
std::string copy_in_grid(std::string_view extent) {
  return cat("%up = add ", extent, R"(, 7 : i32
    %blocks = floordiv %up, 8 : i32
    grid %blocks { ^(%g: i32)
      %i = mul %g, 8 : i32
      %left = sub )",
             extent, R"(, %i : i32
      %count = min %left, 8 : i32
      %v = load %x, 0, %i, %count {dims=[1]} : f32[8]
      store %out, %v, 0, %i, %count {dims=[1]}
    })");
}

std::string copy_in_loop(std::string_view begin, std::string_view end) {
  return cat("for ", begin, ", ", end, R"(, 8 { ^(%i: i32)
      %left = sub )",
             end, R"(, %i : i32
      %count = min %left, 8 : i32
      %v = load %x, 0, %i, %count {dims=[1]} : f32[8]
      store %out, %v, 0, %i, %count {dims=[1]}
      yield
    })");
}

TEST(Simplify, FoldsCountsWhereTilesAreWhole) {
  for (const char* extent : {"%n", "24"}) {
    EXPECT_EQ(count_of(checked(simplify, copy_in_grid(extent)), OpKind::Min), 0);
    EXPECT_EQ(count_of(checked(simplify, copy_in_loop("0", extent)), OpKind::Min), 0);
  }
  EXPECT_EQ(count_of(checked(simplify, copy_in_loop("3", "27")), OpKind::Min), 0);
}

TEST(Simplify, KeepsCountsWhereTilesAreRagged) {
  for (const char* extent : {"%m", "25"}) {
    EXPECT_EQ(count_of(checked(simplify, copy_in_grid(extent)), OpKind::Min), 1);
    EXPECT_EQ(count_of(checked(simplify, copy_in_loop("0", extent)), OpKind::Min), 1);
  }
  EXPECT_EQ(count_of(checked(simplify, copy_in_loop("3", "%n")), OpKind::Min), 1);
}

TEST(Simplify, UnwrapsSingleTripsAndPrograms) {
  for (const std::string& body : {copy_in_grid("5"), copy_in_loop("0", "5")}) {
    const Function function = checked(simplify, body);
    EXPECT_THAT(print(function), HasSubstr("load %x, 0, 0, 5"));
    EXPECT_EQ(count_of(function, OpKind::For), 0);
  }
}

TEST(Simplify, RemovesLoopsThatNeverRunAndValuesThatNeverChange) {
  const Function function = checked(simplify, R"(
    %none = for %m, 0, 1, 3 : i32 { ^(%i: i32, %a: i32)
      store %ids, %i, 0, 1 {dims=[]}
      yield %i
    }
    %sum, %same = for 0, %m, 1, 0, %none : i32, i32 { ^(%j: i32, %s: i32, %k: i32)
      %next = add %s, %k : i32
      %still = mul %k, 1 : i32
      yield %next, %still
    }
    store %ids, %sum, %same, 0 {dims=[]})");
  EXPECT_EQ(count_of(function, OpKind::For), 1);
  EXPECT_THAT(print(function), HasSubstr("%sum = for 0, %m, 1, 0 : i32"));
  EXPECT_THAT(print(function), HasSubstr("store %ids, %sum, 3, 0"));
}

TEST(Simplify, DecidesBranches) {
  const Function function = checked(simplify, R"(
    for 0, %n, 8 { ^(%i: i32)
      %last = add %i, 7 : i32
      %inside = lt %last, %n : bool
      %v = if %inside : i32 {
        %fresh = add %i, 100 : i32
        yield %fresh
      } {
        yield 0
      }
      store %ids, %v, 0, %i {dims=[]}
      yield
    })");
  EXPECT_EQ(count_of(function, OpKind::If), 0);
}

TEST(Simplify, MarksNaturalDivisionsOnly) {
  const std::string text = print(checked(simplify, R"(
    %a = floordiv %m, 3 : i32
    %b = mod %m, 3 : i32
    %signed = sub %m, 6 : i32
    %c = floordiv %signed, 4 : i32
    %d = div %n, %m : i32
    %scaled = mul %m, 8 : i32
    %e = floordiv %scaled, 8 : i32
    %f = mod %n, 4 : i32
    store %ids, %a, %b, 0 {dims=[]}
    store %ids, %c, %d, 1 {dims=[]}
    store %ids, %e, %f, 2 {dims=[]})"));
  EXPECT_THAT(text, HasSubstr("%a = div %m, 3 {natural=1}"));
  EXPECT_THAT(text, HasSubstr("%b = rem %m, 3 {natural=1}"));
  EXPECT_THAT(text, HasSubstr("%c = floordiv %signed, 4 :"));
  EXPECT_THAT(text, HasSubstr("%d = div %n, %m :"));
  EXPECT_THAT(text, HasSubstr("store %ids, %m, 0, 2"));
}

TEST(Simplify, MergesOnlyWhatDominates) {
  const Function function = checked(simplify, R"(
    %odd = lt %m, %n : bool
    %r = if %odd : i32 {
      %a = mul %m, %n : i32
      yield %a
    } {
      yield 100
    }
    %b = mul %m, %n : i32
    %c = mul %n, %m : i32
    %sum = add %b, %c : i32
    store %ids, %r, 0, 0 {dims=[]}
    store %ids, %sum, 0, 1 {dims=[]})");
  EXPECT_EQ(count_of(function, OpKind::Mul), 2);
}

TEST(Simplify, MergesLoadsUnlessAWriteMayIntervene) {
  const Function function = checked(simplify, R"(
    %a = load %x, 0, 0 {dims=[]} : f32
    store %out, %a, 0, 0 {dims=[]}
    %merged = load %x, 0, 0 {dims=[]} : f32
    for 0, %m, 1 { ^(%i: i32)
      %fresh = load %x, 0, 0 {dims=[]} : f32
      %sum = add %fresh, %merged : f32
      store %x, %sum, 0, 0 {dims=[]}
      yield
    }
    %last = load %x, 0, 0 {dims=[]} : f32
    store %out, %last, 0, 1 {dims=[]})");
  EXPECT_EQ(count_of(function, OpKind::Load), 3);
}

TEST(Simplify, HoistsScalarsOutOfLoopsButNotOutOfTheGrid) {
  const Function function = checked(simplify, R"(
    grid 2 { ^(%g: i32)
      for 0, %m, 1 { ^(%i: i32)
        for 0, 2, 1 { ^(%j: i32)
          %fixed = mul %m, %n : i32
          %lanes = iota : i32[4]
          %v = add %lanes, %fixed : i32[4]
          store %ids, %v, %i, %j, 4 {dims=[1]}
          yield
        }
        yield
      }
    })");
  EXPECT_TRUE(find_all(*function.body, OpKind::Mul).at(0)->parent->parent->is(OpKind::Grid));
  EXPECT_EQ(find_all(*function.body, OpKind::Iota).at(0)->parent->parent,
            find_all(*function.body, OpKind::For).at(1));
}

TEST(Simplify, UsesOnlyExactFloatIdentities) {
  const std::string text = print(checked(simplify, R"(
    %v = load %x, 0, 0 {dims=[]} : f32
    %a = mul f32(1.0), %v : f32
    %b = div %a, f32(1.0) : f32
    %c = add %b, f32(0.0) : f32
    %d = mul %c, f32(0.0) : f32
    store %out, %d, 0, 0 {dims=[]})"));
  EXPECT_THAT(text, HasSubstr("%c = add %v, f32(0.0)"));
  EXPECT_THAT(text, HasSubstr("%d = mul %c, f32(0.0)"));
}

TEST(Simplify, KeepsNarrowingCasts) {
  const Function function = checked(simplify, R"(
    %v = load %h, 0, 0 {dims=[]} : bf16
    %wide = cast %v : f32
    %back = cast %wide : bf16
    store %h, %back, 0, 1 {dims=[]}
    %third = div %wide, f32(3.0) : f32
    %rounded = cast %third : bf16
    %result = cast %rounded : f32
    store %out, %result, 0, 0 {dims=[]})");
  EXPECT_THAT(print(function), HasSubstr("store %h, %v"));
  EXPECT_EQ(count_of(function, OpKind::Cast), 3);
}

TEST(Simplify, LeavesLowOpsInPlace) {
  const std::string text = R"(kernel @k {
  %p = param : ptr<f32>
  %s = param : f32
  %a = read %p, 0 : f32[4]
  %b = read %p, 0 : f32[4]
  %zeros = constant {value=0.0} : f32[4]
  %splat = max %s, %zeros : f32[4]
  %c = call %a, %b, %splat {callee="f"} : f32[4]
  %d = call %a, %b, %splat {callee="f"} : f32[4]
  write %p, 0, %d
}
)";
  EXPECT_EQ(print(after(simplify, text)), text);
}

}  // namespace
}  // namespace tile
