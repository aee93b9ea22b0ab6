#include "codegen/program/checks/checks.h"

#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

// A call with these values of %m and %n.
struct Call {
  Ints sizes;
  bool can_trace_again = true;
  size_t guards = 0;

  Function check(std::string_view body) {
    Program program;
    host::HostBuilder builder(program);
    Host host{{}, can_trace_again};
    for (const int64_t size : sizes) {
      const Op* op = builder.add_argument(OpKind::NumberArgument, {Type::scalar(DType::I64)},
                                          {{"value", size}});
      host.arguments.emplace_back(builder, op->result());
    }
    return after(
        [&](Function& function) {
          host.arguments.resize(function.params().size());
          check_stores(function, {}, host);
          check_bounds(function, {}, host);
          guards = find_all(*program.body, OpKind::Guard).size();
        },
        kernel_with(cat("grid %m { ^(%g: i32)\n", body, "\n}")));
  }
};

auto refuses_with(const std::string& text) {
  return ::testing::ThrowsMessage<UserError>(HasSubstr(text));
}

// Of the loops and the grid around the one assertion.
int depth_of_assertion(const Function& function) {
  const std::vector<Op*> all = find_all(*function.body, OpKind::Assert);
  int depth = 0;
  for (const Op* op = all.at(0); op->parent->parent; op = op->parent->parent) ++depth;
  return depth;
}

TEST(CheckBounds, AsksNothingAboutWhatItCanProve) {
  Call call{{1000, 8}};
  const Function function = call.check(R"(
    %row = mod %g, 64 : i32
    %a = load %x, %row, 0, 64 {dims=[1]} : f32[64])");
  EXPECT_EQ(count_of(function, OpKind::Assert), 0);
  EXPECT_EQ(call.guards, 0);
}

TEST(CheckBounds, LeavesTheRangeOfTheGridToTheHost) {
  const char* body = "%a = load %x, %g, 0, 64 {dims=[1]} : f32[64]";
  Call call{{64, 8}};
  EXPECT_EQ(count_of(call.check(body), OpKind::Assert), 0);
  EXPECT_EQ(call.guards, 1);
  call.sizes[0] = 65;
  EXPECT_THAT([&] { call.check(body); }, refuses_with("Index 64 is out of bounds for dimension 0"));
}

TEST(CheckBounds, ABoundThatMayNotBeReachedRefusesNothing) {
  const char* body = R"(
    %rest = sub %m, %g : i32
    %row = min %g, %rest : i32
    %a = load %x, %row, 0, 64 {dims=[1]} : f32[64])";
  EXPECT_EQ(count_of(Call{{60, 8}}.check(body), OpKind::Assert), 0);
  EXPECT_EQ(count_of(Call{{100, 8}}.check(body), OpKind::Assert), 1);
  EXPECT_EQ(count_of(Call{{60, 8}, false}.check(body), OpKind::Assert), 1);
}

TEST(CheckBounds, ChecksALoopWithLoadedBoundsAheadOfIt) {
  const Function function = Call{{4, 8}}.check(R"(
    %end = load %ids, 0, 0 {dims=[]} : i32
    for 0, %end, 8 { ^(%i: i32)
      %left = sub %end, %i : i32
      %count = min %left, 8 : i32
      %a = load %x, 0, %i, %count {dims=[1]} : f32[8]
      yield
    })");
  EXPECT_EQ(count_of(function, OpKind::Assert), 1);
  EXPECT_EQ(depth_of_assertion(function), 1);
  EXPECT_EQ(find_all(*function.body, OpKind::Load).back()->operands.size(), 4);
}

TEST(CheckBounds, ChecksAndMasksGatheredRowsOnceForEachRow) {
  const Function function = Call{{4, 8}}.check(R"(
    %rows = load %ids, 0, 0, 4 {dims=[1]} : i32[4]
    %row = arrange %rows {dims=[0,-1]} : i32[4,8]
    %lane = iota : i32[8]
    %column = arrange %lane {dims=[-1,0]} : i32[4,8]
    %live = lt %column, 8 : bool[4,8]
    %a = gather %x, %live, %row, %column : f32[4,8])");
  const std::vector<Op*> assertions = find_all(*function.body, OpKind::Assert);
  ASSERT_EQ(assertions.size(), 1);
  EXPECT_EQ(assertions[0]->operand(0)->type, Type::tile(DType::Bool, {4}));
  EXPECT_TRUE(find_all(*function.body, OpKind::Gather)[0]->operand(1)->defined_by(OpKind::And));
}

TEST(CheckBounds, ChecksOnlyTheEndsOfARunFromALoadedStart) {
  const Function function = Call{{4, 8}}.check(R"(
    %starts = load %ids, 0, 0, 4 {dims=[1]} : i32[4]
    %start = arrange %starts {dims=[0,-1]} : i32[4,8]
    %lanes = iota : i32[8]
    %lane = arrange %lanes {dims=[-1,0]} : i32[4,8]
    %live = lt %lane, 8 : bool[4,8]
    %column = add %start, %lane : i32[4,8]
    %a = gather %x, %live, 0, %column : f32[4,8])");
  const std::vector<Op*> assertions = find_all(*function.body, OpKind::Assert);
  ASSERT_EQ(assertions.size(), 2);
  for (const Op* op : assertions) EXPECT_EQ(op->operand(0)->type, Type::tile(DType::Bool, {4}));
}

TEST(CheckBounds, EqualChecksOfTwoTensorsBecomeOne) {
  Function function = Call{{4, 8}}.check(R"(
    %row = load %ids, 0, 0 {dims=[]} : i32
    %a = load %x, %row, 0, 64 {dims=[1]} : f32[64]
    store %out, %a, %row, 0, 64 {dims=[1]})");
  simplify(function);
  EXPECT_EQ(count_of(function, OpKind::Assert), 1);
}

TEST(CheckStores, RefusesAValueThatFollowsAnAxisWhichTheAddressLacks) {
  const char* body = R"(
    %a = load %x, %g, 0 {dims=[]} : f32
    store %out, %a, 0, 0 {dims=[]})";
  Call call{{1, 8}};
  EXPECT_NO_THROW(call.check(body));
  call.sizes[0] = 2;
  EXPECT_THAT([&] { call.check(body); }, refuses_with("different values to one place of `out`"));
}

}  // namespace
}  // namespace tile
