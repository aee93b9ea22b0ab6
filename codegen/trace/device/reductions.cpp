#include <algorithm>
#include <limits>

#include "codegen/trace/device/cuts.h"
#include "codegen/trace/device/ops.h"

namespace tile::trace {
namespace {

void share_ties(Operand extreme, const std::string& how) {
  if (Op* op = extreme.value->defined_by(OpKind::Reduce)) op->attributes.set("ties", how);
}

// Reduces values of one shape along some of its dimensions.
class Reducer {
 public:
  Reducer(Tracer& tracer, Operand x, const Ints& dims)
      : tracer_(tracer), input_(x), shape_(x.shape()) {
    for (const int64_t dim : dims) dims_.push_back(wrap_dim(dim, std::max(x.rank(), 1)));
    std::ranges::sort(dims_);
    if (std::ranges::adjacent_find(dims_) != dims_.end()) {
      throw UserError("InvalidAPIUsage", "A dimension is reduced twice.");
    }
    if (dims.empty() || x.rank() == 0) dims_ = numbers_below(x.rank());
  }

  // The dimensions are gone from the result.
  Operand fold(Operand x, OpKind combine) const {
    x = with_cuts_of(tracer_, x, {input_});
    for (auto dim = dims_.rbegin(); dim != dims_.rend(); ++dim) {
      const bool is_joint = x.value->defined_by(OpKind::Reduce) && dim != dims_.rbegin();
      x = fold_one(x, *dim, combine);
      if (is_joint && combine != OpKind::Add) share_ties(x, "joint");
    }
    return {x.value};
  }

  void require_known_cuts() const {
    for (const int64_t dim : dims_) require_known_cut(tracer_, input_.value, dim);
  }

  // Puts them back, with size 1.
  Operand keep(Operand folded) const {
    for (const int64_t dim : dims_) folded = unsqueeze(tracer_, folded, dim);
    return folded;
  }

  // How many live lanes one result covers.
  Operand count(DType dtype) const {
    if (std::ranges::any_of(dims_, [&](int64_t dim) { return tracer_.has_gaps(shape_[dim]); })) {
      return fold(full(tracer_, shape_, tracer_.integer(1), dtype), OpKind::Add);
    }
    Builder b = tracer_.builder();
    Value* product = nullptr;
    for (const int64_t dim : dims_) {
      Value* factor = b.cast(live_count(tracer_, input_.value, dim), dtype);
      product = product ? b.mul(product, factor) : factor;
    }
    return {product ? product : b.integer(1, dtype)};
  }

  Operand mean(Operand x) const { return apply("div", {fold(x, OpKind::Add), count(x.dtype())}); }

  Operand log_sum_exp(Operand x) const {
    const Operand peak = fold(x, OpKind::Max);
    const Operand shift = where(tracer_, apply("isinf", {peak}), tracer_.real(0), peak);
    const Operand total = fold(apply("exp", {apply("sub", {x, keep(shift)})}), OpKind::Add);
    return apply("add", {apply("log", {total}), shift});
  }

  // The first lane that holds the extreme, where a NaN is the extreme.
  Operand position_of(Operand x, OpKind extreme) const {
    Operand hit = apply("eq", {x, keep(fold(x, extreme))});
    if (is_float(x.dtype())) hit = apply("bitwise_or", {hit, apply("isnan", {x})});
    const Operand none = tracer_.integer(std::numeric_limits<int32_t>::max());
    return fold(where(tracer_, hit, positions(), none), OpKind::Min);
  }

  Operand apply(std::string_view name, const Operands& operands) const {
    return pointwise(tracer_, name, operands);
  }

 private:
  Operand fold_one(Operand x, int64_t dim, OpKind combine) const {
    if (!x.shape()[dim].is_axis()) return squeeze(tracer_, x, {dim});
    tracer_.note_reduced(x.shape()[dim]);
    Value* masked = fill_padding(tracer_, x.value, dim, identity_of(combine, x.dtype()));
    return {tracer_.builder().reduce(masked, dim, combine)};
  }

  // Each live lane's row-major position among the reduced dimensions.
  Operand positions() const {
    Operand position = cast(tracer_, tracer_.integer(0), tracer_.options().index_dtype);
    for (const int64_t dim : dims_) {
      Shape along(shape_.size(), Dim(1));
      along[dim] = shape_[dim];
      const Operand lanes = reshape(tracer_, iota(tracer_, shape_[dim]), along);
      position =
          apply("add", {apply("mul", {position, {live_count(tracer_, input_.value, dim)}}), lanes});
    }
    return position;
  }

  Tracer& tracer_;
  Operand input_;
  Shape shape_;
  Ints dims_;
};

// Whether each lane is one of a load.
bool only_moves(const Value* x) {
  const Op* op = x->op;
  if (!op) return false;
  const bool moves = op->is(OpKind::Pick, OpKind::Arrange, OpKind::Cast, OpKind::Mask);
  return moves ? only_moves(op->operand(0)) : has_trait(op->kind, kReads);
}

void require_float(std::string_view name, Operand x) {
  if (!is_float(x.dtype())) {
    throw UserError("TypeInferenceError",
                    cat(name, " needs floats, not ", name_of(x.dtype()), "."));
  }
}

Operand reduce_dropping(Tracer& tracer, const Reducer& reducer, std::string_view name, Operand x) {
  const DType dtype = x.dtype();
  if (name == "any" || name == "all") {
    const OpKind combine = name == "any" ? OpKind::Or : OpKind::And;
    const Operand truth = reducer.fold(cast(tracer, x, DType::Bool), combine);
    return cast(tracer, truth, dtype == DType::U8 ? dtype : DType::Bool);
  }
  if (name == "sum" || name == "prod") {
    const DType result = is_float(dtype) ? dtype : DType::I64;
    const OpKind combine = name == "sum" ? OpKind::Add : OpKind::Mul;
    return cast(tracer, reducer.fold(cast(tracer, x, widened(result)), combine), result);
  }
  if (name == "logsumexp") {
    const DType result = is_float(dtype) ? dtype : DType::F32;
    return cast(tracer, reducer.log_sum_exp(cast(tracer, x, widened(result))), result);
  }
  const Operand wide = cast(tracer, x, dtype == DType::Bool ? DType::I32 : widened(dtype));
  if (name == "mean") {
    require_float(name, x);
    return cast(tracer, reducer.mean(wide), dtype);
  }
  const OpKind extreme = name.ends_with("max") ? OpKind::Max : OpKind::Min;
  if (name == "amax" || name == "amin") return cast(tracer, reducer.fold(wide, extreme), dtype);
  if (name == "max" || name == "min") {
    const Operand found = reducer.fold(wide, extreme);
    share_ties(found, "first");
    return cast(tracer, found, dtype);
  }
  TILE_CHECK(name == "argmax" || name == "argmin", "no such reduction: ", name);
  return cast(tracer, reducer.position_of(wide, extreme), DType::I64);
}

}  // namespace

Operand reduce(Tracer& tracer, std::string_view name, Operand x, const Ints& dims, bool keepdim) {
  const Reducer reducer(tracer, x, dims);
  // Lanes past a cut load as 0, which a sum of them as they are can take.
  if (name != "sum" || !only_moves(x.value)) reducer.require_known_cuts();
  const Operand result = reduce_dropping(tracer, reducer, name, x);
  return keepdim ? reducer.keep(result) : result;
}

Operand variance(Tracer& tracer, Operand x, const Ints& dims, bool keepdim, double correction,
                 bool root) {
  require_float(root ? "std" : "var", x);
  const Reducer r(tracer, x, dims);
  r.require_known_cuts();
  const Operand wide = cast(tracer, x, widened(x.dtype()));
  const Operand deviation = r.apply("sub", {wide, r.keep(r.mean(wide))});
  const Operand total = r.fold(r.apply("square", {deviation}), OpKind::Add);
  const Operand freedom = r.apply("sub", {r.count(wide.dtype()), tracer.real(correction)});
  const Operand spread = r.apply("div", {total, r.apply("relu", {freedom})});
  const Operand result = cast(tracer, root ? r.apply("sqrt", {spread}) : spread, x.dtype());
  return keepdim ? r.keep(result) : result;
}

Operand softmax(Tracer& tracer, Operand x, int64_t dim, bool log) {
  require_float(log ? "log_softmax" : "softmax", x);
  const Reducer r(tracer, x, {dim});
  r.require_known_cuts();
  const Operand wide = cast(tracer, x, widened(x.dtype()));
  const Operand shifted = r.apply("sub", {wide, r.keep(r.fold(wide, OpKind::Max))});
  const Operand weights = r.apply("exp", {shifted});
  const Operand total = r.fold(weights, OpKind::Add);
  const Operand result = log ? r.apply("sub", {shifted, r.keep(r.apply("log", {total}))})
                             : r.apply("mul", {weights, r.keep(r.apply("reciprocal", {total}))});
  return cast(tracer, result, x.dtype());
}

}  // namespace tile::trace
