// A dimension along which an index counts up by one stays a box. Any other is walked in a loop:
//
//   t = table[ids, columns]    becomes    for r: t = select(rows == r, table[ids[r], columns], t)
#include <algorithm>

#include "codegen/ir/access.h"
#include "codegen/ir/rewrite.h"
#include "codegen/legalize/lane_loops.h"
#include "codegen/legalize/masks.h"
#include "codegen/legalize/pallas/passes.h"

namespace tile::pallas {
namespace {

class Sweeper {
 public:
  explicit Sweeper(Op* op)
      : op_(op),
        access_{op},
        shape_(shape_of(op)),
        swept_(shape_.size()),
        dims_(shape_.size(), -1) {
    for (int dim = 0; dim < access_.tensor().rank(); ++dim) {
      Value* index = access_.index(dim);
      const std::optional<int64_t> along = ramp_dim(index, lanes_);
      if (along && dims_[*along] < 0) {
        dims_[*along] = dim;
        continue;
      }
      const std::vector<bool> varies = varying_dims(index);
      for (size_t i = 0; i < varies.size(); ++i) swept_[i] = swept_[i] || varies[i];
    }
    // Lanes that write one element must take turns.
    for (size_t i = 0; i < shape_.size() && !op->is(OpKind::Gather); ++i) {
      swept_[i] = swept_[i] || dims_[i] < 0;
    }
  }

  void run() {
    Builder builder = Builder::before(op_);
    Value* zeros = op_->results.empty() ? nullptr : builder.constant({}, op_->result()->type);
    Value* result = sweep(builder, shape_, swept_, zeros,
                          [&](Builder& inside, const Values& coordinates, Value* carried) {
                            Value* part = access_box(inside, coordinates);
                            return carried ? insert(inside, part, coordinates, carried) : nullptr;
                          });
    replace_op(op_, result ? Values{result} : Values{});
  }

 private:
  static Shape shape_of(const Op* op) {
    if (!op->results.empty()) return op->result()->type.shape;
    const auto rank = [](const Value* value) { return value->type.rank(); };
    return std::ranges::max(op->operands, {}, rank)->type.shape;
  }

  // Index arithmetic stays in sight where it can, so that the tensor may still be cut into blocks.
  Value* origin_of(Builder& builder, Value* index, Values coordinates) {
    if (index->type.is_scalar()) return index;
    for (Value*& coordinate : coordinates)
      coordinate = coordinate ? coordinate : builder.integer(0);
    const std::optional<LaneAffine>& form = lanes_.of(index);
    if (!form) return slice_at(builder, index, coordinates);
    Value* origin = form->base.build(builder, index->dtype());
    for (size_t i = 0; i < coordinates.size(); ++i) {
      Value* steps = builder.cast(coordinates[i], index->dtype());
      origin = builder.add(origin, builder.mul(steps, form->steps[i]));
    }
    return origin;
  }

  // Gives what the box held.
  Value* access_box(Builder& builder, const Values& coordinates) {
    Values place;
    for (int dim = 0; dim < access_.tensor().rank(); ++dim) {
      place.push_back(origin_of(builder, access_.index(dim), coordinates));
    }
    Type type = Type::scalar(access_.tensor().dtype());
    Ints dims;
    for (size_t i = 0; i < shape_.size(); ++i) {
      if (swept_[i]) continue;
      type.shape.push_back(shape_[i]);
      dims.push_back(dims_[i]);
      place.push_back(builder.integer(shape_[i].size));
    }
    place.push_back(slice_at(builder, access_.mask(), coordinates));
    const auto with = [&](Values operands) {
      operands.insert(operands.end(), place.begin(), place.end());
      return operands;
    };
    Value* tensor = op_->operand(0);
    Value* old = op_->is(OpKind::Scatter)
                     ? nullptr
                     : builder.value(OpKind::Load, with({tensor}), type, {{"dims", dims}});
    if (op_->is(OpKind::Gather)) return old;
    Value* value = slice_at(builder, access_.value(), coordinates);
    if (old) value = combine(builder, old, value, coordinates);
    if (value->type.is_scalar()) value = builder.arrange(value, Ints(dims.size(), -1), type.shape);
    builder.create(OpKind::Store, with({tensor, value}), {}, {{"dims", dims}});
    return old;
  }

  Value* combine(Builder& builder, Value* old, Value* value, const Values& coordinates) const {
    const std::string& name = op_->attributes.text("combine");
    if (name == "xchg") return value;
    const DType dtype = old->dtype();
    const DType wide = is_narrow_float(dtype) ? DType::F32 : dtype;
    if (const std::optional<OpKind> kind = parse_op_kind(name)) {
      return builder.cast(
          builder.apply(*kind, {builder.cast(old, wide), builder.cast(value, wide)}), dtype);
    }
    const auto bits = [&](Value* number) {
      number = builder.cast(number, wide);
      if (!is_float(wide)) return number;
      const DType integer = wide == DType::F32 ? DType::I32 : DType::I64;
      return builder.value(OpKind::Bitcast, {number}, number->type.with(integer));
    };
    Value* expected = slice_at(builder, access_.expected(), coordinates);
    return builder.select(builder.apply(OpKind::Eq, {bits(old), bits(expected)}), value, old);
  }

  Value* insert(Builder& builder, Value* part, const Values& coordinates, Value* whole) const {
    Value* is_here = builder.boolean(true);
    Ints dims;
    int64_t kept = 0;
    for (int64_t i = 0; i < std::ssize(shape_); ++i) {
      dims.push_back(swept_[i] ? -1 : kept++);
      if (!swept_[i]) continue;
      Value* lanes = lane_indices(builder, shape_, i, DType::I32);
      is_here = builder.both(is_here, builder.apply(OpKind::Eq, {lanes, coordinates[i]}));
    }
    return builder.select(is_here, builder.arrange(part, dims, shape_), whole);
  }

  Op* op_;
  IndexedAccess access_;
  Shape shape_;
  std::vector<bool> swept_;
  Ints dims_;  // For each dimension of the access, that of the tensor along which it runs, or -1.
  Integers integers_;
  LaneValues lanes_{integers_};
};

}  // namespace

void sweep_indexed_accesses(Function& function) {
  for (const OpKind kind : {OpKind::Gather, OpKind::Scatter, OpKind::Atomic}) {
    for (Op* op : find_all(*function.body, kind)) Sweeper(op).run();
  }
}

}  // namespace tile::pallas
