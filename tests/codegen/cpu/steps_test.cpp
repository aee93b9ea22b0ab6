#include "codegen/cpu/lower/steps.h"
#include "codegen/analysis/dependence.h"
#include "tests/codegen/pass_testing.h"

namespace tile::cpu {
namespace {

using enum OpKind;

// A product of `rows` by `columns`, and something that meets it lane for lane.
std::string product(int rows, int columns) {
  return replaced(replaced(R"(
    %a = load %x, 0, 0, ROWS, 8 {dims=[0,1]} : f32[ROWS,8]
    %b = load %y, 0, 0, 8, COLUMNS {dims=[0,1]} : f32[8,COLUMNS]
    %zero = constant {value=0.0} : f32[ROWS,COLUMNS]
    %c = dot %a, %b, %zero : f32[ROWS,COLUMNS]
    %d = neg %c : f32[ROWS,COLUMNS]
    store %out, %d, 0, 0, ROWS, COLUMNS {dims=[0,1]})",
                           "ROWS", cat(rows)),
                  "COLUMNS", cat(columns));
}

TEST(TransposeNarrowDots, TransposesATallDotAndWhatMeetsIt) {
  const Function function = checked(transpose_narrow_dots, product(32, 4));
  for (const OpKind kind : {Dot, Neg})
    EXPECT_EQ(print(ops(function, kind)[0]->result()->type), "f32[4,32]");
}

TEST(TransposeNarrowDots, LeavesADotThatIsWideOrShort) {
  expect_left_alone(transpose_narrow_dots, kernel_with(product(32, 16)));
  expect_left_alone(transpose_narrow_dots, kernel_with(product(16, 4)));
}

TEST(Prepare, TurnsADotWithFewRowsOrOneColumnIntoASum) {
  for (const std::string& thin : {product(3, 16), product(32, 1)}) {
    const Function function = checked(prepare, thin);
    EXPECT_EQ(count_of(function, Dot), 0);
    EXPECT_EQ(count_of(function, Reduce), 1);
  }
}

TEST(Prepare, LeavesADotThatRepaysPacking) {
  expect_left_alone(prepare, kernel_with(product(4, 16)));
}

TEST(Prepare, AssertsAScalar) {
  const Function function = after(prepare, kernel_with(R"(
    %v = load %ids, 0, 0, 4, 8 {dims=[0,1]} : i32[4,8]
    %holds = lt %v, 8 : bool[4,8]
    assert %holds {message="small"})"));
  EXPECT_TRUE(ops(function, Assert)[0]->operand(0)->type.is_scalar());
}

TEST(LowerTiles, LeavesOnlyVectorsOfTheTargetsWidth) {
  for (const int64_t bytes : {32, 64}) {
    const Function function =
        after(with(lower_tiles, Config{}, Target{.vector_bytes = bytes}), kernel_with(R"(
      grid 2, 3 { ^(%i: i32, %j: i32)
        %v = load %x, %i, 0, 64 {dims=[1]} : f32[64]
        %w = tanh %v : f32[64]
        store %out, %w, %j, 0, 64 {dims=[1]}
      })"));
    EXPECT_EQ(count_of(function, Load) + count_of(function, Store) + count_of(function, Array), 0);
    EXPECT_EQ(grid_of(function)->operands.size(), 1);
    // It is expand_ops that writes this in other ops.
    EXPECT_EQ(ops(function, Tanh).at(0)->result()->type.elements(), bytes / 4);
  }
}

// Of a vector of the dtype, in low IR.
std::string applying(std::string_view op, std::string_view dtype) {
  return replaced(cat(R"(kernel @k {
    %p = param {alias=0} : ptr<T>
    grid i64(1) { ^(%i: i64)
      %v = read %p, %i : T[8]
      %w = )",
                      op, R"( %v : T[8]
      write %p, %i, %w
    }
  })"),
                  "T", dtype);
}

TEST(ExpandOps, WritesAFunctionOfFloatsInArithmetic) {
  const Function function = after(expand_ops, applying("tanh", "f32"));
  EXPECT_EQ(count_of(function, Tanh) + count_of(function, Call), 0);
  EXPECT_GT(count_of(function, Fma), 0);
}

TEST(ExpandOps, CallsTheLibraryForEachLaneOfDoubles) {
  const Function function = after(expand_ops, applying("tanh", "f64"));
  EXPECT_THAT(print(function), HasSubstr(R"(callee="tanh")"));
  EXPECT_TRUE(ops(function, Call).at(0)->parent->parent->is(For));
}

TEST(ExpandOps, LeavesWhatEveryMachineHas) {
  expect_left_alone(expand_ops, applying("sqrt", "f32"));
}

// Two arrays of 80 bytes, and a last use of one of them.
Ints scratch_offsets(std::string_view used_last) {
  const Function function = after(assign_scratch, cat(R"(kernel @k {
    grid i64(1) { ^(%i: i64)
      %a = array {size=20} : ptr<f32>
      write %a, %i, f32(1.0)
      %b = array {size=20} : ptr<f32>
      write %b, %i, f32(2.0)
      write )",
                                                      used_last, ", %i, f32(3.0)\n}\n}"));
  Ints offsets;
  for (const Op* op : ops(function, Scratch)) offsets.push_back(op->attributes.integer("offset"));
  offsets.push_back(function.attributes.integer("scratch_bytes"));
  return offsets;
}

TEST(AssignScratch, OverlapsArraysThatAreNeverLiveTogether) {
  EXPECT_EQ(scratch_offsets("%b"), (Ints{0, 0, 128}));
}

TEST(AssignScratch, KeepsLiveArraysApartAndAligned) {
  EXPECT_EQ(scratch_offsets("%a"), (Ints{0, 128, 256}));
}

}  // namespace
}  // namespace tile::cpu
