#include "codegen/cpu/lower/evaluator.h"

namespace tile::cpu {

Value* lane_numbers(Builder& b, DType dtype, int64_t width) {
  return b.cast(b.value(OpKind::Iota, {}, vector_of(DType::I32, width)), dtype);
}

Value* Evaluator::evaluate(const Value* value, const Point& point) {
  if (!value->type.is_tile()) return frame.scalar(outside(), value);
  if (row_ && !point.is_vector()) return row_->evaluate(value, point);
  Value*& known = known_[{value, point.at, point.dim}];
  if (!known) {
    const bool is_computed = frame.fusion.is_fused(value) || value->block() == inlined_;
    known = is_computed ? compute(value->op, point) : load(frame.view(value), point);
  }
  return known;
}

Value* Evaluator::compute(Op* op, const Point& point, Value* active) {
  const Value* result = op->result();
  switch (op->kind) {
    case OpKind::Constant: return outside().constant(value_of(op), Type::scalar(result->dtype()));
    case OpKind::Iota: {
      Value* first = b.cast(point.at[0], result->dtype());
      return point.is_vector() ? b.add(lane_numbers(b, result->dtype(), point.width), first)
                               : first;
    }
    case OpKind::Arrange: return evaluate(op->operand(0), source_of(op, point));
    case OpKind::Mask: {
      const auto dim = static_cast<int>(op->attributes.integer("dim"));
      Value* live =
          below(point, dim, frame.count(outside(), op->operand(1), result->type.size(dim)));
      Value* value = evaluate(op->operand(0), point);
      return b.select(live, value, b.constant(fill_of(op), Type::scalar(result->dtype())));
    }
    case OpKind::Load: {
      // Memory would stand idle during a second pass over a row.
      if (assumed_ && frame.fusion.rereads(frame.current, result))
        prefetch_box(frame.view(result), point, Trip::Next);
      const BoxAccess box{op};
      Value* mask = box.is_masked_by_lane() ? b.both(evaluate(box.mask(), point), active) : nullptr;
      return load(frame.view(result), point, mask);
    }
    case OpKind::Pick: return pick(op, point);
    case OpKind::Gather:
    case OpKind::Atomic: return access_indexed({op}, point, active);
    default: break;
  }
  if (!is_elementwise(op->kind)) {
    throw Unsupported(cat("the CPU backend has no '", name_of(op->kind), "'"), op->location);
  }
  return apply_like(b, op, mapped(op->operands, [&](Value* x) { return evaluate(x, point); }));
}

Point Evaluator::source_of(const Op* arrange, const Point& point) {
  const Ints& dims = arrange->attributes.ints("dims");
  Point source{.at = Values(arrange->operand(0)->type.rank(), index(outside(), 0)),
               .width = point.width};
  for (size_t dim = 0; dim < dims.size(); ++dim) {
    if (dims[dim] >= 0) source.at[dims[dim]] = point.at[dim];
  }
  if (point.is_vector()) source.dim = static_cast<int>(dims[point.dim]);
  return source;
}

void Evaluator::anticipate(const Value* tile, const Point& point, Trip trip) {
  if (!point.is_vector() || !frame.fusion.is_fused(tile) || !anticipated_.insert(tile).second)
    return;
  const Op* op = tile->op;
  if (op->is(OpKind::Arrange)) return anticipate(op->operand(0), source_of(op, point), trip);
  if (!op->is(OpKind::Load)) {
    for (const Value* operand : op->operands) anticipate(operand, point, trip);
    return;
  }
  prefetch_box(frame.view(tile), point, trip);
}

void Evaluator::prefetch_box(const View& view, const Point& point, Trip trip) {
  if (constant_int(view.strides[point.dim]) != 1 || (trip == Trip::Next && !view.advance)) return;
  Value* box = trip == Trip::Next ? offset(b, view.pointer, view.advance) : view.pointer;
  prefetch(b, box, view.offset_of(b, point.at), /*level=*/2);
}

Value* Evaluator::assume(Value* condition) {
  if (!assumed_ || constant_int(condition)) return condition;
  assumed_->conditions.push_back(condition);
  return b.boolean(true);
}

Value* Evaluator::below(const Point& point, int dim, Value* count) {
  if (dim != point.dim) return assume(outside().less(point.at[dim], count));
  if (assumed_) {
    assumed_->counts.push_back(count);
    return b.boolean(true);
  }
  Value* left = b.cast(b.sub(count, point.at[dim]), DType::I32);
  return b.less(lane_numbers(b, DType::I32, point.width), left);
}

Value* Evaluator::inside(const View& view, const Point& point, Value* mask) {
  Value* live = view.is_enabled ? assume(view.is_enabled) : b.boolean(true);
  for (int dim = 0; dim < std::ssize(view.counts); ++dim) {
    const auto count = constant_int(view.counts[dim]);
    const int64_t step = dim == point.dim ? point.width : 1;
    if (count && *count >= round_up(view.shape[dim].size, step)) continue;
    live = b.both(live, below(point, dim, view.counts[dim]));
  }
  return mask ? b.both(live, mask) : live;
}

// Null where the lanes are consecutive.
Value* Evaluator::lane_offsets(const View& view, const Point& point) {
  if (!point.is_vector() || point.width == 1 || constant_int(view.strides[point.dim]) == 1)
    return nullptr;
  return outside().mul(lane_numbers(outside(), DType::I64, point.width),
                       spread(outside(), view.strides[point.dim], point.shape()));
}

Value* Evaluator::load(const View& view, const Point& point, Value* mask) {
  Value* live = inside(view, point, mask);
  Value* first = view.offset_of(b, point.at);
  Value* lanes = lane_offsets(view, point);
  if (!lanes) return read(b, view.pointer, first, point.shape(), live);
  return b.value(OpKind::ReadEach,
                 {offset(b, view.pointer, first), lanes, spread(b, live, point.shape())},
                 Type::tile(view.pointer->dtype(), point.shape()));
}

void Evaluator::store(const View& view, const Point& point, Value* value, Value* mask) {
  Value* live = inside(view, point, mask);
  Value* first = view.offset_of(b, point.at);
  Value* lanes = lane_offsets(view, point);
  value = spread(b, value, point.shape());
  if (!lanes) return write(b, view.pointer, first, value, live);
  b.create(OpKind::WriteEach,
           {offset(b, view.pointer, first), lanes, value, spread(b, live, point.shape())});
}

}  // namespace tile::cpu
