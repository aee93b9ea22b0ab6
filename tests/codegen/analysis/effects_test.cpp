#include "codegen/analysis/effects.h"

#include "tests/codegen/ir_testing.h"

namespace tile {
namespace {

// x is only read, and so is `view`, which may share memory with the written y.
class EffectsTest : public testing::Test {
 protected:
  Effects parse_with(std::string_view order) {
    function_ = parse_valid(cat(R"(kernel @k {
      %px = param {alias=0} : ptr<i32>
      %py = param {alias=1} : ptr<i32>
      %pview = param {alias=1} : ptr<i32>
      %pcount = param {alias=2} : ptr<i32>
      %x = tensor %px, 8, 1 : tensor<i32>
      %y = tensor %py, 8, 1 : tensor<i32>
      %view = tensor %pview, 8, 1 : tensor<i32>
      %count = tensor %pcount, 1, 1 : tensor<i32>
      grid 1 { ^(%i: i32)
        %a = load %x, 0, 8 {dims=[0]} : i32[8]
        %b = gather %view, bool(1), %a : i32[8]
        for 0, 2, 1 { ^(%j: i32)
          store %y, %b, 0, 8 {dims=[0]}
          yield
        }
        %old = atomic %count, 1, bool(1), 0 {combine="add", order=")",
                                order, "\"} : i32\n}\n}"));
    return Effects(*function_.body);
  }

  Op* op(OpKind kind, size_t i = 0) const { return find_all(*function_.body, kind).at(i); }
  TensorOp tensor(size_t i) const { return TensorOp(op(OpKind::Tensor, i)->result()); }

  Function function_;
};

using ::testing::ElementsAre;
using enum OpKind;

TEST_F(EffectsTest, TellsWhatGoesThroughEachParam) {
  const Effects effects = parse_with("relaxed");
  std::vector<std::string> uses;
  for (const Op* param : function_.params())
    uses.push_back(cat(effects.reads(param) ? "r" : "", effects.writes(param) ? "w" : ""));
  EXPECT_THAT(uses, ElementsAre("r", "w", "r", "rw"));
  EXPECT_THAT(effects.accesses(kWrites), ElementsAre(op(Store), op(Atomic)));
  EXPECT_THAT(effects.atomics(), ElementsAre(op(Atomic)));
}

TEST_F(EffectsTest, CountsBuffersThatMayShareMemoryAsOne) {
  const Effects effects = parse_with("relaxed");
  EXPECT_THAT(effects.accesses_to(tensor(2)), ElementsAre(op(Gather), op(Store)));
  EXPECT_TRUE(effects.never_changes(tensor(0)));
  EXPECT_FALSE(effects.never_changes(tensor(2)));
  EXPECT_TRUE(Effects(op(For)).overwrites(Effects(op(Gather))));
  EXPECT_FALSE(Effects(op(For)).overwrites(Effects(op(Load))));
  EXPECT_FALSE(Effects(op(Gather)).overwrites(Effects(op(For))));
}

TEST_F(EffectsTest, LetsAnOrderedAtomicOrderWhatNothingHereWrites) {
  for (const char* order : {"acquire", "release", "acq_rel"}) {
    const Effects effects = parse_with(order);
    EXPECT_FALSE(effects.may_write(tensor(0)));
    EXPECT_FALSE(effects.never_changes(tensor(0)));
    EXPECT_TRUE(Effects(op(For)).never_changes(tensor(0)));
  }
}

}  // namespace
}  // namespace tile
