#include "codegen/legalize/boxes.h"

#include <algorithm>

#include "codegen/analysis/integers.h"
#include "codegen/ir/rewrite.h"
#include "codegen/legalize/masks.h"

namespace tile {
namespace {

// Whether `count` is no less than the lesser of two numbers.
bool reaches_either(Value* count, const Affine& a, const Affine& b) {
  if (provably_at_most(a, Affine::of(count)) || provably_at_most(b, Affine::of(count))) return true;
  const Op* lesser = count->defined_by(OpKind::Min);
  return lesser && reaches_either(lesser->operand(0), a, b) &&
         reaches_either(lesser->operand(1), a, b);
}

void straighten(BoxAccess box, Outside outside) {
  Op* op = box.op;
  Builder builder = Builder::before(op);
  const Type type = box.value()->type;
  Ints dims = box.dims();
  std::erase(dims, -1);
  std::ranges::sort(dims);

  Values place(op->operands.begin() + static_cast<int64_t>(box.first_origin()),
               op->operands.begin() + static_cast<int64_t>(box.first_count()));
  Shape shape;
  Ints to_box;
  Ints from_box(box.rank(), -1);
  for (const int64_t dim : dims) {
    const int64_t own = box.dim_along(dim);
    from_box[own] = std::ssize(to_box);
    to_box.push_back(own);
    shape.push_back(type.shape[own]);
    place.push_back(builder.integer(type.size(own)));
  }

  const bool is_edge_enough = op->is(OpKind::Store) || outside == Outside::Zeros;
  const bool needs_mask = !is_edge_enough || !ends_with_its_tensor(box);
  Value* live = needs_mask ? live_lanes(builder, box) : builder.boolean(true);
  place.insert(place.begin(), op->operand(0));
  if (op->is(OpKind::Load)) {
    Value* raw =
        builder.value(OpKind::Load, place, Type::tile(type.dtype, shape), {{"dims", dims}});
    Value* zero = builder.constant({}, Type::scalar(type.dtype));
    return replace_op(op, {builder.select(live, builder.arrange(raw, from_box, type.shape), zero)});
  }
  if (needs_mask) {
    place.push_back(live->type.is_tile() ? builder.arrange(live, to_box, shape) : live);
  }
  place.insert(place.begin() + 1, builder.arrange(box.value(), to_box, shape));
  builder.create(OpKind::Store, place, {}, {{"dims", dims}});
  op->erase();
}

}  // namespace

int64_t run_of(BoxAccess box, int64_t dim) {
  const int64_t own = box.dim_along(dim);
  return own < box.rank() ? box.value()->type.size(own) : 0;
}

bool ends_with_its_tensor(BoxAccess box) {
  for (int i = 0; i < box.rank(); ++i) {
    const int64_t dim = box.dims()[i];
    const Affine lanes = box.value()->type.size(i);
    const Affine rest =
        dim < 0 ? lanes : Affine::of(box.tensor().size(dim)) - Affine::of(box.origin(dim));
    if (!reaches_either(box.count(i), lanes, rest)) return false;
  }
  return !box.mask();
}

bool is_straight(BoxAccess box) {
  for (int i = 0; i < box.rank(); ++i) {
    if (constant_int(box.count(i)) != box.value()->type.size(i)) return false;
  }
  return std::ranges::is_sorted(box.dims()) && !contains(box.dims(), -1) &&
         (box.op->is(OpKind::Store) || !box.mask());
}

void straighten_boxes(Function& function, Outside outside) {
  for (const OpKind kind : {OpKind::Load, OpKind::Store}) {
    for (Op* op : find_all(*function.body, kind)) straighten({op}, outside);
  }
}

}  // namespace tile
