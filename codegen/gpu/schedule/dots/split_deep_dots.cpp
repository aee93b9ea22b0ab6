// Operands are loaded again in slices where that is safe, and are else picked from the whole tiles:
//
//   dot(a[m, :], b[:, n], acc)    becomes    for k: acc = dot(a[m, k:k+d], b[k:k+d, n], acc)

#include "codegen/analysis/effects.h"
#include "codegen/gpu/passes.h"
#include "codegen/gpu/schedule/dots/float_parts.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// Builds `length` lanes of a tile along one dimension, from `start` on.
class Slicer {
 public:
  Slicer(const Function& function, Builder& builder, Value* start, int64_t length)
      : function_(function), builder_(builder), start_(start), length_(length) {}

  Value* slice(Value* value, int64_t dim) {
    Type type = value->type;
    type.shape[dim] = length_;
    Op* op = value->op;
    if (value->defined_by(OpKind::Load) && can_read_again({op})) return slice_load(op, dim, type);
    if (value->defined_by(OpKind::Arrange)) {
      const int64_t before = op->attributes.ints("dims")[dim];
      Value* source = before < 0 ? op->operand(0) : slice(op->operand(0), before);
      return builder_.value(OpKind::Arrange, {source}, type, op->attributes);
    }
    if (op && is_elementwise(op->kind) && op->operands.size() == 1) {
      return builder_.value(op->kind, {slice(op->operand(0), dim)}, type, op->attributes);
    }
    return pick(value, dim, type);
  }

 private:
  bool can_read_again(BoxAccess box) const {
    return !box.is_masked_by_lane() && !Effects(*function_.body).may_write(box.tensor());
  }

  Value* slice_load(Op* load, int64_t dim, const Type& type) {
    const BoxAccess whole{load};
    Value* count = whole.count(dim);
    Value* left = builder_.sub(count, builder_.cast(start_, count->dtype()));
    Value* live = builder_.apply(OpKind::Min, left, length_);
    const int64_t along = whole.dims()[dim];
    Values operands = load->operands;
    operands[whole.first_count() + dim] = live;
    if (along >= 0) {
      Value*& origin = operands[whole.first_origin() + along];
      origin = builder_.add(origin, builder_.cast(start_, origin->dtype()));
    }
    return builder_.value(OpKind::Load, operands, type, load->attributes);
  }

  Value* pick(Value* value, int64_t dim, const Type& type) {
    Values operands{value};
    for (int i = 0; i < type.rank(); ++i) {
      Value* index = builder_.value(OpKind::Iota, {}, Type::tile(DType::I32, {type.shape[i]}));
      Ints dims(type.rank(), -1);
      dims[i] = 0;
      operands.push_back(
          builder_.arrange(i == dim ? builder_.add(index, start_) : index, dims, type.shape));
    }
    return builder_.value(OpKind::Pick, operands, type);
  }

  const Function& function_;
  Builder& builder_;
  Value* start_;
  int64_t length_;
};

// A dot of depth 1, which needs no operand in shared memory.
Value* add_outer_product(Builder& builder, const Values& operands) {
  const Type& type = operands[2]->type;
  const auto spread = [&](Value* operand, int depth) {
    if (is_narrow_float(operand->dtype())) operand = builder.cast(operand, DType::F32);
    operand = builder.cast(operand, type.dtype);
    Value* factors = builder.reduce(operand, depth, OpKind::Add);
    Ints dims = ascending(type.rank() - 1);
    dims.insert(dims.begin() + depth, -1);
    return builder.arrange(factors, dims, type.shape);
  };
  Value* left = spread(operands[0], type.rank() - 1);
  return builder.add(operands[2], builder.mul(left, spread(operands[1], type.rank() - 2)));
}

}  // namespace

void split_deep_dots(Function& function, const Target& target) {
  for (Op* dot : find_all(*function.body, OpKind::Dot)) {
    Value* a = dot->operand(0);
    Value* b = dot->operand(1);
    const int last = a->type.rank() - 1;
    const int64_t depth = a->type.size(last);
    const int64_t bytes =
        (a->type.elements() + b->type.elements()) *
        (splits_operands(dot, target) ? kBytesOfFloatParts : bytes_of(a->dtype()));
    if (!dot->attributes.flag("has_whole_axis") || bytes <= target.shared_bytes * 3 / 4) continue;
    int64_t length = power_of_two_in(depth);
    while (length > 1 && bytes / depth * length > target.shared_bytes / 4) length /= 2;

    Builder builder = Builder::before(dot);
    const Op* loop = builder.loop(
        builder.integer(0), builder.integer(depth), builder.integer(length), {dot->operand(2)},
        [&](Builder& inside, Value* start, const Values& acc) {
          Slicer slicer(function, inside, start, length);
          const Values operands{slicer.slice(a, last), slicer.slice(b, last - 1), acc[0]};
          if (length == 1) return Values{add_outer_product(inside, operands)};
          return Values{inside.value(OpKind::Dot, operands, acc[0]->type, dot->attributes)};
        });
    replace_op(dot, loop->result_values());
  }
  remove_dead_code(*function.body);
}

}  // namespace tile
