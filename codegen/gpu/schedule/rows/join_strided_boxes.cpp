// Lanes that take every second element, or every third or fourth, cannot move as vectors. So the
// elements between them move too, and a `pick` sorts them out in registers:
//
//   a = x[t, 0]; b = x[t, 1]    becomes    v = flat_x[2 t : 2 (t + n)]; a = v[2 i]; b = v[2 i + 1]
//
// Each load gets such a wide one, and `simplify` merges those. Stores are joined only where they
// leave no gap. box_indices brings an index such as 2 * t + 1 to that form.
#include <algorithm>

#include "codegen/analysis/effects.h"
#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/passes.h"
#include "codegen/gpu/schedule/memory/box_indices.h"
#include "codegen/ir/formula.h"
#include "codegen/ir/rewrite.h"
#include "codegen/passes/passes.h"

namespace tile {
namespace {

// Dimension `dim` of a box steps over all of the tensor's dimension `inner`, and takes its element
// number `part`.
struct Strided {
  BoxAccess box;
  int64_t dim;
  int64_t inner;
  int64_t step;
  int64_t part;

  static std::optional<Strided> of(Op* op, int64_t threads) {
    if (!op->is(OpKind::Load, OpKind::Store) || op->attributes.flag("adds")) return std::nullopt;
    const BoxAccess box{op};
    const TensorOp tensor = box.tensor();
    if (contiguous_dim(box) || box.is_masked_by_lane()) return std::nullopt;
    for (int inner = 0; inner < tensor.rank(); ++inner) {
      const int64_t step = constant_int(tensor.size(inner)).value_or(0);
      const int64_t part = constant_int(box.origin(inner)).value_or(-1);
      if (!tensor.is_contiguous(inner) || step < 2 || step > kLongestStep || part < 0 ||
          part >= step || box.value()->type.elements() * step > kMostUnrolled * threads) {
        continue;
      }
      for (int dim = 0; dim < box.rank(); ++dim) {
        if (box.dims()[dim] >= 0 && constant_int(tensor.stride(box.dims()[dim])) == step)
          return Strided{box, dim, inner, step, part};
      }
    }
    return std::nullopt;
  }

  Type wide_type() const {
    Type type = box.value()->type;
    type.shape[dim].size *= step;
    return type;
  }

  // Those of the access to every part.
  Values wide_operands(Builder& builder) const {
    const int64_t outer = box.dims()[dim];
    TensorView view(box.tensor());
    view.sizes[outer] =
        view.builder.mul(view.builder.cast(view.sizes[outer], view.tensor.offset_dtype()), step);
    view.strides[outer] = view.sizes[inner] = view.strides[inner];
    Values operands = box.op->operands;
    operands[0] = view.build();
    operands[box.first_origin() + inner] = builder.integer(0);
    operands[box.first_origin() + outer] =
        builder.mul(builder.cast(box.origin(outer), view.tensor.offset_dtype()), step);
    // A count may be anything below 0.
    operands[box.first_count() + dim] =
        builder.mul(builder.apply(OpKind::Max, box.count(dim), 0), step);
    return operands;
  }

  // Whether the other is a store to the same box, but for its part.
  bool lies_beside(const Strided& other) const {
    if (box.dims() != other.box.dims() || box.op->kind != other.box.op->kind ||
        box.value()->type != other.box.value()->type) {
      return false;
    }
    Values theirs = other.box.op->operands;
    if (theirs.size() != box.op->operands.size()) return false;
    theirs[1] = box.value();
    theirs[box.first_origin() + inner] = box.origin(inner);
    return theirs == box.op->operands;
  }
};

// A tile of this shape, whose lanes along `dim` are those of `tile` that `index` gives for their
// own.
Value* picked(Builder& builder, Value* tile, const Shape& shape, int64_t dim,
              const std::function<Expr(Expr)>& index) {
  Values operands{tile};
  for (int64_t each = 0; each < std::ssize(shape); ++each)
    operands.push_back(lane_indices(builder, shape, each, DType::I32));
  operands[1 + dim] = index({&builder, operands[1 + dim]}).value;
  return builder.value(OpKind::Pick, operands, Type::tile(tile->dtype(), shape));
}

void widen_load(const Strided& load) {
  Op* op = load.box.op;
  Builder builder = Builder::before(op);
  Value* wide =
      builder.value(OpKind::Load, load.wide_operands(builder), load.wide_type(), op->attributes);
  replace_op(op, {picked(builder, wide, op->result()->type.shape, load.dim,
                         [&](Expr lane) { return lane * load.step + load.part; })});
}

// Puts one store in the place of the last.
void join_stores(const std::vector<Strided>& stores) {
  const Strided& last = stores.back();
  Builder builder = Builder::before(last.box.op);
  const Shape shape = last.wide_type().shape;
  const Expr part = Expr(&builder, lane_indices(builder, shape, last.dim, DType::I32)) % last.step;
  Value* joined = nullptr;
  for (const Strided& store : stores) {
    Value* spread = picked(builder, store.box.value(), shape, last.dim,
                           [&](Expr lane) { return lane / last.step; });
    joined = joined ? builder.select(equal(part, store.part).value, spread, joined) : spread;
  }
  Values operands = last.wide_operands(builder);
  operands[1] = joined;
  builder.create(OpKind::Store, operands, {}, last.box.op->attributes);
  for (const Strided& store : stores) store.box.op->erase();
}

// The stores from `first` on that fill its gaps, with nothing between that could see them wait.
std::vector<Strided> stores_beside(const Strided& first, int64_t threads) {
  std::vector<Strided> stores{first};
  const OpList& ops = first.box.op->parent->ops;
  for (auto next = std::next(first.box.op->position); next != ops.end(); ++next) {
    const auto other = Strided::of(next->get(), threads);
    if (other && first.lies_beside(*other) && !contains(stores, other->part, &Strided::part)) {
      stores.push_back(*other);
      if (std::ssize(stores) == first.step) return stores;
    } else if (const Effects effects(next->get());
               effects.orders(first.box.tensor()) ||
               !effects.accesses_to(first.box.tensor()).empty()) {
      break;
    }
  }
  return {};
}

}  // namespace

void join_strided_boxes(Function& function) {
  const int64_t threads = function.attributes.integer("threads");
  const auto is_strided = [&](Op* op) { return Strided::of(op, threads).has_value(); };
  if (!has_op(*function.body, is_strided)) return;
  simplify(function);  // So that equal views, origins and counts are one value.
  std::vector<Op*> joined;
  for (Op* op : find_all(*function.body, is_box_access)) {
    const auto strided = contains(joined, op) ? std::nullopt : Strided::of(op, threads);
    if (!strided) continue;
    if (op->is(OpKind::Load)) {
      widen_load(*strided);
    } else if (const std::vector<Strided> stores = stores_beside(*strided, threads);
               !stores.empty()) {
      for (const Strided& store : stores) joined.push_back(store.box.op);
      join_stores(stores);
    }
  }
}

}  // namespace tile
