#include "codegen/passes/roll_rows/online_sums.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// The `mask` beneath a reduction of rows with this op, if it fills with that op's identity.
const Op* mask_beneath(const Op* reduce, OpKind combine, const RowAxis& axis) {
  if (!reduce->is(OpKind::Reduce) || !axis.is_sink(reduce) ||
      reduce->attributes.text("combine") != name_of(combine)) {
    return nullptr;
  }
  const Op* mask = reduce->operand(0)->defined_by(OpKind::Mask);
  const DType dtype = reduce->result()->dtype();
  const bool is_plain = mask &&
                        mask->attributes.integer("dim") == reduce->attributes.integer("dim") &&
                        fill_of(mask) == identity_of(combine, dtype);
  return is_plain ? mask : nullptr;
}

bool are_same(const Value* a, const Value* b, const Function& function) {
  return are_alike(a, b, [&](const Op* read) {
    return Effects(*function.body).never_changes(TensorOp(read->operand(0)));
  });
}

std::optional<double> splat_number(const Value* value) {
  const Op* arrange = value->defined_by(OpKind::Arrange);
  return arrange ? splat_number(arrange->operand(0)) : constant_number(value);
}

// exponential(rate * (row - centre)), where the centre is the same along the row.
struct Term {
  Attributes form;
  Value* row;
  Value* centre;
};

std::optional<Term> match_term(const Value* value, const RowAxis& axis) {
  const Op* exponential = value->op;
  if (!exponential->is(OpKind::Exp, OpKind::Exp2)) return std::nullopt;
  const Value* exponent = exponential->operand(0);
  double rate = 1;
  if (const Op* product = exponent->defined_by(OpKind::Mul)) {
    const size_t side = splat_number(product->operand(0)) ? 0 : 1;
    rate = splat_number(product->operand(side)).value_or(0);
    exponent = product->operand(1 - side);
  }
  const Op* difference = exponent->defined_by(OpKind::Sub);
  if (!difference || !std::isfinite(rate) || rate <= 0) return std::nullopt;
  Value* centre = difference->operand(1);
  const Op* spread = centre->defined_by(OpKind::Arrange);
  if (axis.is_row(spread ? spread->operand(0) : centre)) return std::nullopt;
  return Term{{{"exponential", std::string(name_of(exponential->kind))}, {"rate", rate}},
              difference->operand(0),
              centre};
}

void merge(Op* maximum, Op* sum, const Term& term, Value* count) {
  const Type& type = sum->result()->type;
  for (const Attributes::Entry& entry : term.form.entries()) maximum->attributes.set(entry);
  Builder builder = Builder::before(sum);
  Value* centre = term.centre;
  if (const Op* spread = centre->defined_by(OpKind::Arrange)) {
    Ints dims = spread->attributes.ints("dims");
    dims.erase(dims.begin() + sum->attributes.integer("dim"));
    centre = builder.arrange(spread->operand(0), dims, type.shape);
  }
  Value* total =
      OnlineSum(builder, maximum).moved(maximum->result(), maximum->add_result(type), centre);
  Value* has_lanes = builder.less(builder.integer(0, count->dtype()), count);
  replace_op(sum, {builder.select(has_lanes, total, builder.real(0, type.dtype))});
}

}  // namespace

void merge_online_sums(Function& function, const RowAxis& axis) {
  for (Op* sum : find_all(*function.body, OpKind::Reduce)) {
    const Op* terms = mask_beneath(sum, OpKind::Add, axis);
    // Narrower floats round after each op, and so depend on the centre.
    if (!terms || is_narrow_float(sum->result()->dtype())) continue;
    const std::optional<Term> term = match_term(terms->operand(0), axis);
    if (!term) continue;
    const auto centre_inputs = inputs_of(term->centre);
    for (Op* maximum : sum->parent->snapshot()) {
      // A later one reaches the centre only in a loop's next trip.
      if (maximum == sum) break;
      const Op* row = mask_beneath(maximum, OpKind::Max, axis);
      if (!row || is_online_sum(maximum) || !centre_inputs.contains(maximum->result()) ||
          !are_same(row->operand(0), term->row, function) ||
          !are_same(row->operand(1), terms->operand(1), function)) {
        continue;
      }
      merge(maximum, sum, *term, terms->operand(1));
      break;
    }
  }
}

Values OnlineSum::extend(Value* peak, Value* sum, Value* tile, int64_t dim) {
  Value* new_peak = builder_.max(peak, builder_.reduce(tile, dim, OpKind::Max));
  Value* shift = shift_for(new_peak);
  Value* terms = exponential(builder_.sub(tile->op->operand(0), spread(shift, tile, dim)));
  terms = builder_.value(OpKind::Mask, {terms, tile->op->operand(1)}, terms->type,
                         {{"dim", dim}, {"fill", 0.0}});
  Value* more = builder_.reduce(terms, dim, OpKind::Add);
  Value* new_sum = builder_.add(moved(peak, sum, shift), more);
  new_sum->op->attributes = {{"exponential", attributes_.get("exponential")},
                             {"rate", attributes_.get("rate")}};
  return {new_peak, new_sum};
}

Values OnlineSum::join(Value* peaks, Value* sums) {
  const int64_t dim = peaks->type.rank() - 1;
  Value* peak = builder_.reduce(peaks, dim, OpKind::Max);
  Value* terms = moved(peaks, sums, spread(shift_for(peak), peaks, dim));
  return {peak, builder_.reduce(terms, dim, OpKind::Add)};
}

Value* OnlineSum::moved(Value* peak, Value* sum, Value* centre) {
  return builder_.mul(sum, exponential(builder_.sub(shift_for(peak), centre)));
}

Value* OnlineSum::shift_for(Value* peak) {
  const DType dtype = peak->dtype();
  const double most =
      dtype == DType::F64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
  Value* above = builder_.max(peak, builder_.real(-most, dtype));
  return builder_.min(above, builder_.real(most, dtype));
}

Value* OnlineSum::exponential(Value* exponent) {
  Value* rate = builder_.real(std::get<double>(attributes_.get("rate")), exponent->dtype());
  return builder_.apply(parse_op_kind(attributes_.text("exponential")).value_or(OpKind::Exp),
                        {builder_.mul(exponent, rate)});
}

Value* OnlineSum::spread(Value* reduced, const Value* like, int64_t dim) {
  Ints dims;
  for (int64_t i = 0; i < like->type.rank(); ++i)
    dims.push_back(i == dim ? -1 : i - (i > dim ? 1 : 0));
  return builder_.arrange(reduced, dims, like->type.shape);
}

}  // namespace tile
