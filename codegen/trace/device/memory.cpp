// Subscripts of host tensors. One whose indices all run 0, 1, 2... from a scalar, each along its
// own dimension, becomes a box; any other becomes a gather or a scatter. codegen/program/checks
// keeps them inside their tensors.
#include <algorithm>
#include <bit>
#include <unordered_map>

#include "codegen/analysis/dependence.h"
#include "codegen/ir/access.h"
#include "codegen/trace/device/cuts.h"
#include "codegen/trace/device/lanes.h"
#include "codegen/trace/device/ops.h"

namespace tile::trace {
namespace {

// An index whose lane i along `dim` is `origin + i`; with a `dim` of -1, `origin` in every lane.
struct Ramp {
  Value* origin;
  int64_t dim;
};

// A constant is not folded, so that the check of bounds sees what it was.
Value* as_index(Builder& b, Value* value, DType dtype) {
  if (bytes_of(value->dtype()) <= bytes_of(dtype)) return b.cast(value, dtype);
  return b.value(OpKind::Cast, {value}, value->type.with(dtype));
}

class Ramps {
 public:
  Ramps(Builder& b, DType dtype) : b_(b), dtype_(dtype) {}

  // Remembered, or a recurrence such as `a, b = b, a + b` would take exponential time.
  std::optional<Ramp> of(Value* index) {
    if (const auto found = known_.find(index); found != known_.end()) return found->second;
    return known_[index] = find(index);
  }

 private:
  std::optional<Ramp> find(Value* index) {
    if (!is_int(index->dtype())) return std::nullopt;
    if (index->type.is_scalar()) return Ramp{as_index(b_, index, dtype_), -1};
    const Op* op = index->op;
    if (!op || bytes_of(index->dtype()) < 4) return std::nullopt;  // A narrow index may wrap.
    if (op->is(OpKind::Iota)) return Ramp{b_.integer(0, dtype_), 0};
    if (op->is(OpKind::Cast)) return of(op->operand(0));
    if (op->is(OpKind::Arrange)) {
      auto ramp = of(op->operand(0));
      if (!ramp || ramp->dim < 0) return ramp;
      const Ints& dims = op->attributes.ints("dims");
      const auto found = std::ranges::find(dims, ramp->dim);
      return Ramp{ramp->origin, found == dims.end() ? -1 : found - dims.begin()};
    }
    if (!op->is(OpKind::Add, OpKind::Sub)) return std::nullopt;
    const auto left = of(op->operand(0));
    if (!left) return std::nullopt;
    const auto right = of(op->operand(1));
    if (!right || (right->dim >= 0 && (left->dim >= 0 || op->is(OpKind::Sub)))) return std::nullopt;
    return Ramp{b_.apply(op->kind, {left->origin, right->origin}), std::max(left->dim, right->dim)};
  }

  Builder& b_;
  DType dtype_;
  std::unordered_map<const Value*, std::optional<Ramp>> known_;
};

// Whether the index follows a loop, and nothing from memory. A loop may end where memory says.
bool is_position(const Value* index) {
  const auto is_opaque = [](const Value* x) {
    const Op* op = definer_of(x);
    return !is_loop_index(x) && (is_access(op) || op->is(OpKind::Sort) || !op->blocks.empty());
  };
  const ValueSet reached = walk_back({index}, [&](const Value* x) {
    Op* op = definer_of(x);
    if (is_opaque(x) || op->is(OpKind::Grid)) return Values{};
    // A loop's index follows its beginning, and a grid with loaded bounds divides by them.
    const bool first_only = op->is(OpKind::For) || op->attributes.flag("natural");
    return first_only ? Values{op->operand(0)} : op->operands;
  });
  return std::ranges::any_of(reached, is_loop_index) && std::ranges::none_of(reached, is_opaque);
}

void check_index(Operand index) {
  if (index.dtype() == DType::Bool) {
    throw UserError("DataDependentOutputShapeNotSupported",
                    "A bool cannot be an index. Use torch.where, or pass it as extra_mask.");
  }
  if (!is_int(index.dtype())) {
    throw UserError("InvalidIndexingType",
                    cat("An index must be an integer, not ", name_of(index.dtype()), "."));
  }
}

// A subscript, resolved to the shape of the access and one index for each dimension of the tensor.
class Access {
 public:
  Access(Tracer& tracer, Operand tensor, const Subscript& subscript)
      : tracer_(tracer), b_(tracer.builder()), tensor_(tensor.value) {
    const auto given = std::ranges::count_if(subscript, [](const Index& i) { return !!i.value; });
    if (const int rank = TensorOp(tensor_).rank(); given != rank) {
      throw UserError("RankMismatch", cat("`", tensor_->name, "` has ", rank,
                                          " dimensions, but the subscript indexes ", given, "."));
    }
    std::vector<size_t> ends;
    for (const Operands& group : groups_of(subscript)) {
      const Shape shape = group.empty() ? Shape{1} : common_shape(tracer, group);
      shape_.insert(shape_.end(), shape.begin(), shape.end());
      ends.insert(ends.end(), group.size(), shape_.size());
    }
    for (const auto& [value, kind, may_broadcast] : subscript) {
      if (value) add_index(*value, kind, may_broadcast, ends.at(indices_.size()));
    }
  }

  Type type() const { return Type::tile(tensor_->dtype(), shape_); }

  // Emits a load, or a store of `value`; null if the subscript is not a box.
  Op* emit_box(Value* value, Value* mask) {
    if (addresses_) return nullptr;
    Values operands = value ? Values{tensor_, value} : Values{tensor_};
    Ints dims(shape_.size(), -1);
    for (int64_t i = 0; i < std::ssize(indices_); ++i) {
      const auto ramp = Ramps(b_, index_dtype()).of(indices_[i]);
      if (!ramp || (ramp->dim >= 0 && dims[ramp->dim] >= 0)) return nullptr;
      if (ramp->dim >= 0) dims[ramp->dim] = i;
      operands.push_back(ramp->origin);
    }
    Values counts;
    for (size_t i = 0; i < shape_.size(); ++i) {
      if (value && dims[i] < 0 && shape_[i].is_axis()) return nullptr;  // Lanes would collide.
      counts.push_back(tracer_.count(shape_[i]));
    }
    for (const Slice& slice : slices_) {
      Value*& count = counts[slice.dim];
      count = b_.min(count, b_.sub(size_of(slice), slice.begin));
    }
    operands.insert(operands.end(), counts.begin(), counts.end());
    for (int64_t i = 0; i < std::ssize(shape_); ++i) {
      if (Value* live = gap_mask(tracer_, shape_, i)) mask = mask ? b_.both(mask, live) : live;
    }
    if (mask) operands.push_back(mask);
    if (value) return b_.create(OpKind::Store, std::move(operands), {}, {{"dims", dims}});
    return b_.create(OpKind::Load, std::move(operands), {type()}, {{"dims", dims}});
  }

  // Emits a gather, or a scatter or an atomic of `value`.
  Op* emit_indexed(OpKind kind, Value* value, Value* mask) {
    Values operands = value ? Values{tensor_, value} : Values{tensor_};
    Value* live = live_mask(tracer_, shape_, indices_);
    for (const Slice& slice : slices_) {
      live = b_.both(live, b_.less(indices_[slice.tensor_dim], size_of(slice)));
    }
    if (mask) live = b_.both(mask, live);
    if (addresses_) check_addresses(live);
    operands.push_back(live);
    operands.insert(operands.end(), indices_.begin(), indices_.end());
    Op* op = b_.create(kind, std::move(operands));
    if (kind != OpKind::Scatter) op->add_result(type());
    return op;
  }

  Value* fit_mask(std::optional<Operand> mask) {
    if (!mask) return nullptr;
    if (mask->dtype() != DType::Bool) {
      throw UserError("TypeInferenceError",
                      cat("extra_mask must be bool, not ", name_of(mask->dtype()), "."));
    }
    return mask->rank() == 0 ? mask->value : fit_to(tracer_, *mask, shape_).value;
  }

  Value* with_cuts(Value* loaded) {
    for (const Slice& slice : slices_) {
      Value* last = b_.add(b_.sub(size_of(slice), slice.begin), -1);
      Value* count = b_.add(b_.apply(OpKind::FloorDiv, {last, slice.step}), 1);
      loaded = cut_short(tracer_, loaded, slice.dim, count);
    }
    return loaded;
  }

  Value* fit_value(Operand value) const {
    return fit_to(tracer_, cast(tracer_, value, tensor_->dtype()), shape_).value;
  }

 private:
  // One that may reach outside the tensor.
  struct Slice {
    int64_t tensor_dim;
    int64_t dim;  // Of the access.
    Value* begin;
    Value* step;
  };

  DType index_dtype() const { return tracer_.options().index_dtype; }

  Value* size_of(const Slice& slice) {
    return b_.cast(TensorOp(tensor_).size(slice.tensor_dim), index_dtype());
  }

  // The index's own last dimension stands just before `end`.
  void add_index(Operand index, Index::Kind kind, bool may_broadcast, size_t end) {
    if (kind == Index::Kind::Address) {
      addresses_ = spread(cast(tracer_, index, DType::I64), end);
      const int bits = std::countr_zero(static_cast<unsigned>(bytes_of(tensor_->dtype())));
      return indices_.push_back(b_.apply(OpKind::Shr, addresses_, bits));
    }
    // A slice broadcasts only where it stands for a tile.
    const bool is_slice = kind == Index::Kind::Slice;
    const bool broadcasts = may_broadcast && (is_slice ? tracer_.is_tiling(shape_.at(end - 1))
                                                       : is_position(index.value));
    if (is_slice && !broadcasts) {
      const auto lane = [&](int64_t i) {
        return b_.cast(pick(tracer_, index.value, {b_.integer(i, index_dtype())}, {}),
                       index_dtype());
      };
      Value* begin = lane(0);
      slices_.push_back(
          {std::ssize(indices_), static_cast<int64_t>(end) - 1, begin, b_.sub(lane(1), begin)});
    }
    indices_.push_back(broadcasts ? b_.integer(0, index_dtype())
                                  : spread({as_index(b_, index.value, index_dtype())}, end));
  }

  void check_addresses(Value* live) {
    Value* spare = b_.apply(OpKind::And, addresses_, bytes_of(tensor_->dtype()) - 1);
    Value* is_sound = b_.both(b_.apply(OpKind::Ne, addresses_, 0), b_.apply(OpKind::Eq, spare, 0));
    require_at_run_time(tracer_, b_.apply(OpKind::Or, {is_sound, b_.apply(OpKind::Not, {live})}),
                        "An address of a StackTensor is null, or not aligned to its dtype.");
  }

  // Each group adds its broadcast shape to the result. `None` is an empty group.
  static std::vector<Operands> groups_of(const Subscript& subscript) {
    std::vector<Operands> groups;
    Operands run;  // Adjacent index tensors.
    const auto end_run = [&] {
      if (std::ranges::any_of(run, [](Operand index) { return index.rank() > 1; })) {
        groups.push_back(run);
      } else {
        for (const Operand& index : run) groups.push_back({index});
      }
      run.clear();
    };
    for (const auto& [value, kind, may_broadcast] : subscript) {
      if (value) check_index(*value);
      // A number adds no dimension, and so parts no neighbours.
      if (value && kind == Index::Kind::Plain && (value->rank() > 0 || !run.empty())) {
        run.push_back(*value);
      } else {
        end_run();
        groups.push_back(value ? Operands{*value} : Operands{});
      }
    }
    end_run();
    return groups;
  }

  // Spreads `x` over the access, with its own last dimension just before `end`.
  Value* spread(Operand x, size_t end) const {
    if (x.rank() == 0) return x.value;
    Shape padded = x.shape();
    padded.resize(padded.size() + shape_.size() - end, Dim(1));
    Ints dims = numbers_below(x.rank());
    dims.resize(padded.size(), -1);
    return broadcast_to(tracer_, {tracer_.builder().arrange(x.value, dims, padded)}, shape_).value;
  }

  Tracer& tracer_;
  Builder b_;
  Value* tensor_;
  Shape shape_;
  Values indices_;  // Each is a scalar or has the shape of the access.
  std::vector<Slice> slices_;
  Value* addresses_ = nullptr;  // Of a StackTensor.
};

}  // namespace

Operand load(Tracer& tracer, Operand tensor, const Subscript& subscript,
             std::optional<Operand> mask) {
  Access access(tracer, tensor, subscript);
  Value* extra = access.fit_mask(mask);
  const Op* box = access.emit_box(nullptr, extra);
  const Op* op = box ? box : access.emit_indexed(OpKind::Gather, nullptr, extra);
  return {access.with_cuts(op->result())};
}

void store(Tracer& tracer, Operand tensor, const Subscript& subscript, Operand value,
           std::optional<Operand> mask) {
  Access access(tracer, tensor, subscript);
  Value* stored = access.fit_value(value);
  Value* extra = access.fit_mask(mask);
  if (!access.emit_box(stored, extra)) access.emit_indexed(OpKind::Scatter, stored, extra);
}

Operand atomic(Tracer& tracer, Operand tensor, const Subscript& subscript, Operand value,
               const std::string& combine, const std::string& order,
               std::optional<Operand> expected) {
  if (order != "relaxed" && order != "acquire" && order != "release" && order != "acq_rel") {
    throw UserError("InvalidAPIUsage",
                    cat("sem must be relaxed, acquire, release or acq_rel, not '", order, "'."));
  }
  const auto kind = parse_op_kind(combine);
  if (tensor.dtype() == DType::Bool ||
      (kind && has_trait(*kind, kIntOnly) && is_float(tensor.dtype()))) {
    throw UserError("TypeInferenceError",
                    cat("atomic_", combine, " does not take ", name_of(tensor.dtype()), "."));
  }
  Access access(tracer, tensor, subscript);
  Value* compared = expected ? access.fit_value(*expected) : nullptr;
  Value* operand = access.fit_value(value);
  Op* op = access.emit_indexed(OpKind::Atomic, operand, nullptr);
  if (compared) op->operands.push_back(compared);
  op->attributes = {{"combine", combine}, {"order", order}};
  return {op->result()};
}

}  // namespace tile::trace
