// Gathers, scatters, atomics and picks.
#include "codegen/cpu/lower/evaluator.h"

namespace tile::cpu {
namespace {

// The first lane of a vector that counts up by one from lane to lane; else null.
Value* start_of_run(Builder& b, Value* vector) {
  const Op* op = vector->op;
  if (!op || !is_signed_int(vector->dtype()) || bytes_of(vector->dtype()) < 4) return nullptr;
  if (op->is(OpKind::Iota)) return b.integer(0, vector->dtype());
  if (op->is(OpKind::Cast)) {
    Value* start = start_of_run(b, op->operand(0));
    return start ? b.cast(start, vector->dtype()) : nullptr;
  }
  if (!op->is(OpKind::Add, OpKind::Sub)) return nullptr;
  Value* run = op->operand(0);
  Value* shift = op->operand(1);
  if (op->is(OpKind::Add) && run->type.is_scalar()) std::swap(run, shift);
  Value* start = shift->type.is_scalar() ? start_of_run(b, run) : nullptr;
  return start ? b.apply(op->kind, {start, shift}) : nullptr;
}

Value* bits_of(Builder& b, Value* value) {
  if (!is_float(value->dtype())) return value;
  const int bytes = bytes_of(value->dtype());
  if (bytes <= 2) return bitcast(b, value, bytes == 1 ? DType::U8 : DType::U16);
  return bitcast(b, value, bytes == 4 ? DType::U32 : DType::U64);
}

// `expected` is null unless this is a compare-and-swap.
Value* combined(Builder& b, const Op* atomic, Value* old, Value* value, Value* expected) {
  if (expected) {
    return b.select(b.apply(OpKind::Eq, {bits_of(b, old), bits_of(b, expected)}), value, old);
  }
  if (atomic->attributes.text("combine") == "xchg") return value;
  const DType dtype = old->dtype();
  const DType wide = is_narrow_float(dtype) ? DType::F32 : dtype;
  return b.cast(b.apply(combine_of(atomic), {b.cast(old, wide), b.cast(value, wide)}), dtype);
}

Value* update(Builder& b, const Op* atomic, Value* pointer, Value* at, Value* value,
              Value* expected, Value* mask) {
  const auto perform = [&](Builder& live) {
    Op* op = live.create(OpKind::Update, {pointer, at}, {value->type});
    if (atomic->attributes.has("order"))
      op->attributes.set("order", atomic->attributes.get("order"));
    Builder inside(op->add_block(), b.location);
    Value* old = inside.block().add_argument(value->type);
    inside.create(OpKind::Yield, {combined(inside, atomic, old, value, expected)});
    return op->result_values();
  };
  const auto skip = [&](Builder& dead) { return Values{dead.integer(0, value->dtype())}; };
  return b.branch(mask, perform, skip)->result();
}

}  // namespace

Value* Evaluator::pick(const Op* op, const Point& point) {
  const Value* source = op->operand(0);
  if (source->type.is_scalar()) return evaluate(source, point);
  const View& view = frame.view(source);
  Values coordinates;
  Value* last = nullptr;  // The last coordinate, before it is clamped.
  for (int dim = 0; dim < source->type.rank(); ++dim) {
    last = b.cast(evaluate(op->operand(1 + dim), point), DType::I64);
    coordinates.push_back(
        b.apply(OpKind::Min, b.apply(OpKind::Max, last, 0), source->type.size(dim) - 1));
  }
  Value* at = view.offset_of(b, coordinates);
  if (at->type.is_scalar()) return read(b, view.pointer, at, {});
  const auto read_each = [&](Builder& inside) {
    Value* all = spread(inside, inside.boolean(true), point.shape());
    return Values{
        inside.value(OpKind::ReadEach, {view.pointer, at, all}, at->type.with(source->dtype()))};
  };

  // A shift, as in a scan, reads neighbours except at the ends of the row.
  Value* start = last->type.is_scalar() ? nullptr : start_of_run(b, last);
  if (!start || constant_int(view.strides.back()) != 1) return read_each(b)[0];
  coordinates.back() = start;
  Value* first = view.offset_of(b, coordinates);
  if (!first->type.is_scalar()) return read_each(b)[0];
  const auto read_run = [&](Builder& inside) {
    return Values{read(inside, view.pointer, first, point.shape())};
  };
  Value* is_inside = b.both(b.apply(OpKind::Le, {index(b, 0), start}),
                            b.apply(OpKind::Le, start, view.shape.back().size - point.width));
  return b.branch(is_inside, read_run, read_each)->result();
}

Value* Evaluator::access_indexed(IndexedAccess access, const Point& point, Value* active) {
  const TensorOp tensor = access.tensor();
  const Shape shape = point.shape();
  Value* uniform = index(b, 0);
  Value* varying = nullptr;
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    Value* stride = frame.index_of(b, tensor.stride(dim));
    Value* term = b.mul(b.cast(evaluate(access.index(dim), point), DType::I64), stride);
    Value*& sum = term->type.is_scalar() ? uniform : varying;
    sum = sum ? b.add(sum, term) : term;
  }
  Value* base = offset(b, frame.scalar(b, tensor.pointer()), uniform);
  Value* mask = b.both(evaluate(access.mask(), point), active);
  Value* start = !point.is_vector() ? index(b, 0) : varying ? start_of_run(b, varying) : nullptr;
  Value* lanes = spread(b, varying ? varying : index(b, 0), shape);

  if (access.op->is(OpKind::Gather)) {
    if (start) return read(b, base, start, shape, mask);
    return b.value(OpKind::ReadEach, {base, lanes, spread(b, mask, shape)},
                   Type::tile(tensor.dtype(), shape));
  }
  Value* value = spread(b, evaluate(access.value(), point), shape);
  if (access.op->is(OpKind::Atomic)) {
    Value* expected = access.expected() ? evaluate(access.expected(), point) : nullptr;
    return update(b, access.op, base, start, value, expected, mask);
  }
  if (start) {
    write(b, base, start, value, mask);
  } else {
    b.create(OpKind::WriteEach, {base, lanes, value, spread(b, mask, shape)});
  }
  return nullptr;
}

}  // namespace tile::cpu
