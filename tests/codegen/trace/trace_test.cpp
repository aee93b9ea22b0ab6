#include <utility>

#include "codegen/ir/access.h"
#include "codegen/trace/device/control.h"
#include "codegen/trace/device/ops.h"
#include "tests/codegen/ir_testing.h"

namespace tile::trace {
namespace {

using ::testing::ElementsAre;
using enum DType;

// Stands in the body of `for rows in hl.tile(100)`.
class Trace : public testing::Test {
 protected:
  Trace() : rows_(t_.add_axis("rows", {{"slot", int64_t{0}}})) {
    piece_ = begin_grid(t_, {range(100, rows_)})[0];
  }

  Range range(int64_t end, std::optional<Dim> dim) {
    return {t_.integer(0), t_.integer(end), t_.integer(1), dim};
  }
  Dim whole(int64_t length) { return t_.add_whole_axis("whole", "n", t_.integer(length), length); }
  Operand matrix(DType dtype) {
    return t_.tensor("x", dtype, {t_.integer(100), t_.integer(20)}, {t_.integer(20), t_.integer(1)},
                     {}, false);
  }
  Operand apply(std::string_view name, const Operands& operands) {
    return pointwise(t_, name, operands);
  }
  Operand row_index() { return apply("add", {iota(t_, rows_), piece_.begin}); }
  // A tile that no folding sees through.
  Operand unknown(DType dtype, const Shape& shape) {
    return full(t_, shape, t_.scalar_param("p", F64, {}), dtype);
  }
  Function finish() {
    return t_.finish([slot = int64_t{0}]() mutable { return slot++; });
  }
  template <class Action>
  static std::string error_of(Action action) {
    try {
      action();
    } catch (const UserError& error) {
      return error.kind;
    }
    return "no error";
  }

  Tracer t_{"k", {}};
  Dim rows_;
  Piece piece_;
};

TEST_F(Trace, LoopsNameTheAxesThatTheyTile) {
  const Dim tuned = t_.add_axis("tuned", {{"slot", int64_t{1}}});
  const Dim fixed = t_.add_axis("fixed", {{"size", int64_t{4}}});
  const Range by_block_size{t_.integer(0), t_.integer(9), {t_.block_size(rows_)}};
  begin_loops(t_, {range(20, tuned), range(20, fixed), range(3, std::nullopt), by_block_size}, {});
  std::vector<int64_t> axes;
  const Op* op = t_.builder().block().parent;
  for (; op->is(OpKind::For); op = op->parent->parent)
    axes.insert(axes.begin(), op->attributes.integer("axis", -1));
  EXPECT_THAT(axes, ElementsAre(tuned.axis, fixed.axis, -1, rows_.axis));
  EXPECT_THAT(op->attributes.ints("axes"), ElementsAre(rows_.axis));
}

TEST(Promotion, FollowsPyTorch) {
  EXPECT_EQ(promote(F16, BF16), F32);
  EXPECT_EQ(promote(U8, I8), I16);
  EXPECT_EQ(promote(U8, I32), I32);
  EXPECT_EQ(promote(Bool, U8), U8);
  EXPECT_EQ(promote(I64, F16), F16);
  EXPECT_THROW(promote(F8E4M3, F32), UserError);
  EXPECT_THROW(promote(U32, I64), UserError);
}

TEST_F(Trace, AFormatWithNoInfinityHasFiniteNumbers) {
  for (const DType dtype : {F8E4M3, F8E5M2, F8E4M3FNUZ, F8E5M2FNUZ}) {
    EXPECT_EQ(constant_int(apply("isfinite", {cast(t_, t_.real(2), dtype)}).value), 1);
    EXPECT_EQ(constant_int(apply("isfinite", {cast(t_, t_.real(1e9), dtype)}).value), 0);
  }
}

TEST_F(Trace, OnlyFunctionsOfFloatTensorsStayWhole) {
  const auto is_whole = [&](std::string_view name, const Operands& operands) {
    return apply(name, operands).value->op->is(OpKind::Composite);
  };
  const Operand x = unknown(F32, {rows_});
  EXPECT_TRUE(is_whole("relu", {x}));
  EXPECT_TRUE(is_whole("softplus", {unknown(F32, {}), t_.real(1), t_.real(20)}));
  EXPECT_FALSE(is_whole("addcmul", {x, x, x, t_.real(2)}));
  EXPECT_FALSE(is_whole("relu", {unknown(I32, {rows_})}));
  EXPECT_FALSE(is_whole("relu", {t_.scalar_param("number", F64, {})}));
  EXPECT_EQ(constant_number(apply("relu", {full(t_, {rows_}, t_.real(-1), F32)}).value), 0);
}

TEST_F(Trace, ScansAndSortsStayWhole) {
  const Operand x = cumulate(t_, "add", unknown(F32, {rows_}), 0, true);
  print_lanes(t_, "", {sort(t_, x, 0, true, 3).first});
  const Function function = finish();
  EXPECT_THAT(print(function), HasSubstr(R"({combine="add", dim=0, reverse=1})"));
  EXPECT_THAT(print(function), HasSubstr("{descending=1, dim=0} : f32[lanes3], i32[lanes3]"));
  EXPECT_EQ(count_of(function, OpKind::For), 0);
}

TEST_F(Trace, AnIndexMayComeFromALongRecurrence) {
  Operand a = row_index();
  Operand b = a;
  for (int i = 0; i < 100; ++i) a = std::exchange(b, apply("add", {a, b}));
  const Operand loaded = load(t_, matrix(F32), {{b}, {t_.integer(0)}}, std::nullopt);
  EXPECT_TRUE(loaded.value->defined_by(OpKind::Gather));
}

TEST_F(Trace, NumbersAndScalarsDoNotWidenWithinACategory) {
  EXPECT_EQ(apply("mul", {unknown(BF16, {rows_}), t_.real(0.1)}).dtype(), BF16);
  EXPECT_EQ(apply("mul", {unknown(BF16, {rows_}), unknown(F64, {})}).dtype(), BF16);
  EXPECT_EQ(apply("add", {unknown(I8, {rows_}), t_.integer(1)}).dtype(), I8);
  EXPECT_EQ(apply("add", {unknown(I8, {rows_}), t_.real(1)}).dtype(), F32);
  EXPECT_EQ(apply("add", {unknown(I8, {rows_}), unknown(F64, {})}).dtype(), F64);
  EXPECT_EQ(apply("add", {unknown(Bool, {rows_}), t_.integer(1)}).dtype(), I64);
  EXPECT_EQ(apply("div", {unknown(I32, {rows_}), t_.integer(2)}).dtype(), F32);
}

TEST_F(Trace, NumbersAloneActAsInPython) {
  const auto fold = [&](std::string_view name, const Operands& operands) {
    const Operand result = apply(name, operands);
    EXPECT_TRUE(result.weak);
    return constant_number(result.value);
  };
  EXPECT_EQ(fold("div", {t_.integer(1), t_.integer(3)}), 1.0 / 3);
  EXPECT_EQ(fold("add", {t_.boolean(true), t_.boolean(true)}), 2);
  EXPECT_EQ(fold("floor_divide", {t_.real(1), t_.real(0.1)}), 9);
  EXPECT_EQ(fold("remainder", {t_.real(-7), t_.real(2)}), 1);
  EXPECT_EQ(fold("pow", {t_.integer(3), t_.integer(5)}), 243);
  EXPECT_EQ(fold("bitwise_right_shift", {t_.integer(-8), t_.integer(40)}), -1);
}

TEST_F(Trace, ANumberMeetsANarrowFloatInF32) {
  const Op* rounding = apply("mul", {unknown(BF16, {rows_}), t_.real(0.1)}).value->op;
  ASSERT_TRUE(rounding->is(OpKind::Cast));
  EXPECT_EQ(constant_number(rounding->operand(0)->op->operand(1)), 0.1F);
}

TEST_F(Trace, OnlyAxesOfEqualSizeLineUp) {
  const Dim fixed = t_.add_axis("fixed", {{"size", int64_t{20}}});
  const Dim columns = whole(20);
  begin_loops(t_, {range(50, fixed)}, {});
  EXPECT_THAT(apply("add", {unknown(F32, {rows_, 1}), unknown(F32, {columns})}).shape(),
              ElementsAre(rows_, columns));
  EXPECT_THAT(apply("add", {unknown(F32, {columns}), unknown(F32, {fixed})}).shape(),
              ElementsAre(fixed));
  EXPECT_EQ(error_of([&] { apply("add", {unknown(F32, {rows_}), unknown(F32, {fixed})}); }),
            "ShapeMismatch");
}

TEST_F(Trace, AReductionMasksAndAccumulatesInF32) {
  const Operand x = matrix(BF16);
  const Dim columns = whole(20);
  const Operand tile =
      load(t_, x, {{row_index(), Index::Kind::Range}, {iota(t_, columns), Index::Kind::Range}}, {});
  const Operand peak = reduce(t_, "amax", tile, {-1}, false);
  store(t_, x, {{row_index(), Index::Kind::Range}, {t_.integer(0)}}, peak, {});
  const Function function = finish();
  const Op* mask = find_all(*function.body, OpKind::Reduce).at(0)->operand(0)->op;
  EXPECT_EQ(mask->result()->dtype(), F32);
  EXPECT_EQ(constant_int(mask->operand(1)), 20);
  EXPECT_EQ(print(mask->attributes.get("fill")), "-inf");
  EXPECT_EQ(function.axes[columns.axis].attributes.integer("reduction_slot"), 0);
  EXPECT_EQ(print(parse_valid(print(function))), print(function));
}

TEST_F(Trace, ReductionsHavePyTorchsDtypes) {
  const auto dtype_of = [&](std::string_view name, DType dtype) {
    return reduce(t_, name, unknown(dtype, {rows_}), {0}, false).dtype();
  };
  EXPECT_EQ(dtype_of("sum", I8), I64);
  EXPECT_EQ(dtype_of("sum", F16), F16);
  EXPECT_EQ(dtype_of("amax", Bool), Bool);
  EXPECT_EQ(dtype_of("argmax", BF16), I64);
  EXPECT_EQ(error_of([&] { dtype_of("mean", I32); }), "TypeInferenceError");
}

TEST_F(Trace, ADotMasksBothOperandsAlongK) {
  const Dim inner = whole(20);
  const Dim columns = whole(8);
  const Operand product =
      dot(t_, unknown(F16, {rows_, inner}), unknown(F16, {inner, columns}), {}, {});
  EXPECT_EQ(product.value->type, Type::tile(F32, {rows_, columns}));
  EXPECT_EQ(product.value->op->operand(0)->op->attributes.integer("dim"), 1);
  EXPECT_EQ(product.value->op->operand(1)->op->attributes.integer("dim"), 0);
}

TEST_F(Trace, ShiftedTilesAreBoxes) {
  const Operand shifted = apply("sub", {row_index(), t_.integer(3)});
  const Operand tile =
      load(t_, matrix(F32), {{shifted}, {}, {iota(t_, whole(20)), Index::Kind::Range}}, {});
  ASSERT_TRUE(tile.value->defined_by(OpKind::Load));
  EXPECT_THAT(BoxAccess{tile.value->op}.dims(), ElementsAre(0, -1, 1));
  EXPECT_EQ(BoxAccess{tile.value->op}.count(0), t_.count(rows_));
}

TEST_F(Trace, IndexVectorsFormAnOuterProductAndMatricesBroadcast) {
  const Dim columns = whole(20);
  const Operand i = unknown(I64, {rows_});
  const Operand j = apply("mul", {iota(t_, columns), t_.integer(2)});
  const Operand outer = load(t_, matrix(F32), {{i}, {j}}, {});
  EXPECT_TRUE(outer.value->defined_by(OpKind::Gather));
  EXPECT_THAT(outer.shape(), ElementsAre(rows_, columns));
  const Operand column = unsqueeze(t_, row_index(), 1);
  const Operand diagonal = load(t_, matrix(F32), {{column}, {column}}, {});
  EXPECT_TRUE(diagonal.value->defined_by(OpKind::Gather));
  EXPECT_THAT(diagonal.shape(), ElementsAre(rows_, Dim(1)));
}

TEST_F(Trace, FindsTheLengthOfASlice) {
  const Operand n = t_.scalar_param("n", I32, {});
  const Operand next = apply("add", {piece_.begin, t_.integer(1)});
  const auto length = distance(t_, apply("mul", {piece_.begin, n}), apply("mul", {next, n}));
  ASSERT_TRUE(length && length->terms.size() == 1);
  EXPECT_EQ(length.value_or(Distance{}).terms[0].first.value, n.value);
  EXPECT_EQ(distance(t_, piece_.begin, piece_.end).value_or(Distance{}).dim, rows_);
  EXPECT_FALSE(distance(t_, t_.integer(0), piece_.begin));
}

TEST_F(Trace, AMaskEndsWithItsLoop) {
  const Dim inner = t_.add_axis("inner", {{"slot", int64_t{1}}});
  const LoopEntry entry = begin_loops(t_, {range(20, inner)}, {unknown(F32, {inner})});
  EXPECT_TRUE(t_.count(inner)->defined_by(OpKind::Min));
  EXPECT_EQ(error_of([&] { begin_loops(t_, {range(20, inner)}, {}); }),
            "NestedDeviceLoopsConflict");
  end_loops(t_, 1, entry.carried, entry.carried);
  EXPECT_TRUE(t_.count(inner)->defined_by(OpKind::BlockSize));
}

TEST_F(Trace, BranchesMergeANumberWithATensorButNotTwoDtypes) {
  const Operand tile = unknown(F16, {rows_});
  begin_if(t_, apply("lt", {piece_.begin, t_.integer(5)}));
  begin_else(t_);
  EXPECT_EQ(end_if(t_, {t_.real(0)}, {tile}, {common_form(t_, t_.real(0), tile)})[0].value->type,
            tile.value->type);
  EXPECT_EQ(error_of([&] { common_form(t_, tile, unknown(F32, {rows_})); }),
            "ControlFlowTensorMismatch");
}

TEST_F(Trace, ABranchOfScalarsIsASelect) {
  begin_if(t_, apply("lt", {piece_.begin, t_.integer(5)}));
  const Operand doubled = apply("mul", {piece_.begin, t_.integer(2)});
  begin_else(t_);
  const Operand row = end_if(t_, {doubled}, {t_.integer(0)}, {Form::of(doubled)})[0];
  store(t_, matrix(F32), {{row}, {row}}, t_.real(1), {});
  const Function function = finish();
  EXPECT_EQ(count_of(function, OpKind::If), 0);
  EXPECT_EQ(count_of(function, OpKind::Select), 1);
}

TEST_F(Trace, AKernelThatWritesNothingKeepsItsGrid) {
  EXPECT_EQ(count_of(finish(), OpKind::Grid), 1);
}

}  // namespace
}  // namespace tile::trace
