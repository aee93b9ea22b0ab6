#include "codegen/gradient/sums/write_sums.h"

#include "codegen/gradient/nest/indexed.h"
#include "codegen/gradient/nest/ownership.h"
#include "codegen/ir/formula.h"
#include "codegen/ir/rewrite.h"

namespace tile::gradient {
namespace {

using enum OpKind;

// What a write does to the places with this address. It gives what they held.
using InPlace = Value* (*)(Builder&, const Op* write, const Values& address);

Value* add_in_place(Builder& b, const Op* sum, const Values& address) {
  Value* tensor = sum->operand(0);
  Value* term = sum->operand(1);
  Value* old = b.cast(read_like(b, sum, tensor, address), term->dtype());
  write_like(b, sum, tensor, address, b.cast(b.add(old, term), tensor->dtype()));
  return old;
}

Value* take_in_place(Builder& b, const Op* claim, const Values& address) {
  Value* old = read_like(b, claim, claim->operand(0), address);
  write_like(b, claim, claim->operand(0), address, claim->operand(1));
  return old;
}

// The lanes of an indexed write that may meet take turns.
Value* lane_by_lane(Builder& b, const Op* write, Values address, Ints dims, InPlace update) {
  if (dims.empty()) return update(b, write, address);
  const Type& type = write->operand(1)->type;
  const int64_t dim = dims.back();
  dims.pop_back();
  Value* lanes =
      b.value(BlockSize, {}, Type::scalar(DType::I32), {{"axis", int64_t{type.shape[dim].axis}}});
  const auto take_turn = [&](Builder& inner, Value* lane, const Values& found) {
    Value* is_its_turn = inner.apply(Eq, {lane_indices(inner, type.shape, dim, DType::I32), lane});
    address[0] = inner.both(address[0], is_its_turn);
    return Values{
        inner.select(is_its_turn, lane_by_lane(inner, write, address, dims, update), found[0])};
  };
  return b.loop(b.integer(0), lanes, b.integer(1), {filled(b, type, 0)}, take_turn)->result();
}

Value* lane_by_lane(Op* write, const Ints& dims, InPlace update) {
  Builder b = Builder::before(write);
  return lane_by_lane(b, write, address_of(write), dims, update);
}

}  // namespace

void claim_in_order(Op* claim) {
  replace_op(claim, {lane_by_lane(claim, colliding_dims(claim), take_in_place)});
}

void write_sums(const Writes& writes, bool is_new) {
  for (size_t i = 0; i < writes.sums.size(); ++i) {
    Op* sum = writes.sums[i];
    const Shape shape = sum->operand(1)->type.shape;
    const auto is_axis = [&](int64_t dim) { return shape[dim].is_axis(); };
    const Ints colliding =
        writes.overlaps ? filtered(ascending(std::ssize(shape)), is_axis) : colliding_dims(sum);
    if (writes.is_atomic || !colliding.empty()) sum = indexed(sum);
    Builder b = Builder::before(sum);
    Value* tensor = sum->operand(0);
    if (writes.is_atomic) {
      make_atomic(
          write_like(b, sum, tensor, address_of(sum), b.cast(sum->operand(1), tensor->dtype())),
          "add");
    } else if (is_new && (writes.are_apart || (i == 0 && writes.first_spans))) {
      write_like(b, sum, tensor, address_of(sum), b.cast(sum->operand(1), tensor->dtype()));
    } else {
      lane_by_lane(sum, colliding, add_in_place);
    }
    sum->erase();
  }
}

}  // namespace tile::gradient
