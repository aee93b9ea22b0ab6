#include "codegen/analysis/integers.h"
#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

// Programs of 4 rows each walk %m + 20 columns, 8 at a time. `masking` makes %w from the tile %v,
// its %row and %column, and its %count.
std::string walk_rows(std::string_view masking, std::string_view begin = "0") {
  return cat(R"(
    %end = add %m, 20 : i32
    grid 12 { ^(%g: i32)
      %top = mul %g, 4 : i32
      %four = iota : i32[4]
      %rows = add %four, %top : i32[4]
      %row = arrange %rows {dims=[0,-1]} : i32[4,8]
      %zero = constant {value=0.0} : f32[4,8]
      %total = for )",
             begin, R"(, %end, 8, %zero : f32[4,8] { ^(%i: i32, %sum: f32[4,8])
        %left = sub %end, %i : i32
        %count = min %left, 8 : i32
        %eight = iota : i32[8]
        %columns = add %eight, %i : i32[8]
        %column = arrange %columns {dims=[-1,0]} : i32[4,8]
        %v = load %x, %top, %i, 4, %count {dims=[0,1]} : f32[4,8]
        )",
             masking, R"(
        %next = add %sum, %w : f32[4,8]
        yield %next
      }
      store %out, %total, %top, 0, 4, 8 {dims=[0,1]}
    })");
}

// For each loop that is left, its count of masks, selects and minima.
Ints masking_by_loop(std::string_view body, bool also_for_accesses = false) {
  const auto pass = [&](Function& function) {
    simplify(function);
    split_loops(function, also_for_accesses);
    verify(function);
    simplify(function);
  };
  const Function function = checked(pass, body);
  Ints counts;
  for (Op* loop : find_all(*function.body, OpKind::For)) {
    EXPECT_TRUE(is_multiple_of(ForOp{loop}.index(), 8));
    counts.push_back(0);
    for (const OpKind kind : {OpKind::Mask, OpKind::Select, OpKind::Min}) {
      counts.back() += std::ssize(find_all(loop->body(), kind));
    }
  }
  return counts;
}

constexpr std::string_view kRagged = "%w = mask %v, %count {dim=1, fill=3.0} : f32[4,8]";

// The tail is under one tile long, so its count needs no minimum either.
TEST(SplitLoops, PeelsARaggedTail) {
  EXPECT_EQ(masking_by_loop(walk_rows(kRagged)), (Ints{0, 1}));
  EXPECT_EQ(masking_by_loop(walk_rows(kRagged, "24")), (Ints{0, 1}));
  EXPECT_EQ(masking_by_loop(walk_rows("%w = mask %v, %left {dim=1, fill=3.0} : f32[4,8]")),
            (Ints{0, 1}));
}

TEST(SplitLoops, PeelsABranchThatOnlyAdjustsValues) {
  const auto branching = [](std::string_view also) {
    return walk_rows(cat(R"(%early = lt %i, %m : bool
                            %w = if %early : f32[4,8] {
                              %capped = min %v, f32(1.0) : f32[4,8]
                              )",
                         also, R"(
                              yield %capped
                            } {
                              yield %v
                            })"));
  };
  EXPECT_EQ(masking_by_loop(branching("")), (Ints{1, 0, 0}));
  EXPECT_EQ(masking_by_loop(branching("store %out, %v, %top, 8, 4, 8 {dims=[0,1]}")), (Ints{2}));
}

TEST(SplitLoops, SplitsForAccessesOnlyWhenAsked) {
  const std::string body = walk_rows("%w = abs %v : f32[4,8]");
  EXPECT_EQ(masking_by_loop(body), (Ints{1}));
  EXPECT_EQ(masking_by_loop(body, true), (Ints{0, 0}));
}

TEST(SplitLoops, ClearsACausalMaskHoweverItIsWritten) {
  for (const char* masking : {
           "%c = le %column, %row : bool[4,8]\n %w = select %c, %v, f32(-9.0) : f32[4,8]",
           "%c = lt %row, %column : bool[4,8]\n %w = select %c, f32(-9.0), %v : f32[4,8]",
           R"(%d = sub %row, %column : i32[4,8]
              %c = le 0, %d : bool[4,8]
              %hidden = not %c : bool[4,8]
              %bias = select %hidden, f32(-9.0), f32(0.0) : f32[4,8]
              %w = add %v, %bias : f32[4,8])",
       }) {
    EXPECT_EQ(masking_by_loop(walk_rows(masking)), (Ints{0, 2})) << masking;
  }
}

TEST(SplitLoops, ClearsTheMiddleOfAWindow) {
  EXPECT_EQ(masking_by_loop(walk_rows(R"(
    %d = sub %row, %column : i32[4,8]
    %past = le 0, %d : bool[4,8]
    %near = lt %d, %n : bool[4,8]
    %c = and %past, %near : bool[4,8]
    %w = select %c, %v, f32(-9.0) : f32[4,8])")),
            (Ints{2, 0, 2}));
}

TEST(SplitLoops, SurvivesAWindowOfAnySize) {
  const std::string text = kernel_with("%window = param : i64\n" + walk_rows(R"(
    %d = sub %row, %column : i32[4,8]
    %wide = cast %d : i64[4,8]
    %c = lt %wide, %window : bool[4,8]
    %w = select %c, %v, f32(-9.0) : f32[4,8])"));
  const Function split = after([](Function& f) { split_loops(f); }, text);
  EXPECT_EQ(count_of(split, OpKind::For), 3);
  for (const int64_t window : {INT64_MIN, int64_t{-5}, int64_t{9}, int64_t{1} << 32, INT64_MAX}) {
    expect_same_results(parse(text), split, {19, 8, window});
  }
}

TEST(SplitLoops, ClearsTheMaskOfAGather) {
  EXPECT_EQ(masking_by_loop(walk_rows(R"(
    %lanes = lt %eight, %count : bool[8]
    %live = arrange %lanes {dims=[-1,0]} : bool[4,8]
    %w = gather %y, %live, %column, %row : f32[4,8])")),
            (Ints{0, 0}));
}

TEST(SplitLoops, LeavesMasksThatDoNotFollowTheIndex) {
  EXPECT_EQ(masking_by_loop(walk_rows(R"(
    %c = lt %row, %m : bool[4,8]
    %u = select %c, %v, f32(1.0) : f32[4,8]
    %w = mask %u, %m {dim=0, fill=3.0} : f32[4,8])")),
            (Ints{3}));
}

TEST(SplitLoops, ClonesScheduledOps) {
  const Function function = after([](Function& f) { split_loops(f); }, kernel_with(R"(
    %ring = ring {inner=1, stages=2} : ring<bf16[8,8]>
    %zero = constant {value=0.0} : f32[8,8]
    %start = defer %zero : pending<f32[8,8]>
    %end = for 8, %m, 8, %start : pending<f32[8,8]> { ^(%i: i32, %running: pending<f32[8,8]>)
      %s = await %running {leave=0} : f32[8,8]
      fill %h, %ring, 0, 0, 8, 8, bool(1) {dims=[0,1]}
      %tile = take %ring : shared<bf16[8,8]>
      release %ring
      %left = sub %m, %i : i32
      %count = min %left, 8 : i32
      %live = mask %s, %count {dim=1, fill=0.0} : f32[8,8]
      %next = defer %live : pending<f32[8,8]>
      yield %next
    }
    %last = await %end {leave=0} : f32[8,8])"));
  const auto loops = find_all(*function.body, OpKind::For);
  ASSERT_EQ(loops.size(), 2);
  EXPECT_EQ(ForOp{loops[1]}.initial(0), loops[0]->result());
  EXPECT_EQ(count_of(function, OpKind::Release), 2);
}

}  // namespace
}  // namespace tile
