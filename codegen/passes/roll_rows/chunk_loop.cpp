#include "codegen/passes/roll_rows/chunk_loop.h"

#include <span>

#include "codegen/ir/access.h"
#include "codegen/ir/lane_moves.h"
#include "codegen/ir/rewrite.h"
#include "codegen/passes/roll_rows/online_sums.h"

namespace tile {
namespace {

bool accumulates(const Op* sink) { return sink->is(OpKind::Reduce, OpKind::Dot, OpKind::Least); }

// The count of a mask that fills the row with `neutral`; else null.
Value* masked_length(const Value* row, Scalar neutral, const RowAxis& axis) {
  const Op* mask = row->defined_by(OpKind::Mask);
  if (!mask || fill_of(mask) != neutral) return nullptr;
  return mask->attributes.integer("dim") == axis.dim_of(row)
             ? mask->operand(1)
             : masked_length(mask->operand(0), neutral, axis);
}

// How much of the row matters to the sink; null if that is not known.
Value* live_length(Op* sink, const RowAxis& axis) {
  const Value* row = sink->operand(is_access(sink) ? 1 : 0);
  switch (sink->kind) {
    case OpKind::Store: return BoxAccess{sink}.count(axis.dim_of(row));
    case OpKind::Reduce:
      return masked_length(row, identity_of(combine_of(sink), row->dtype()), axis);
    case OpKind::Least: return masked_length(row, identity_of(OpKind::Min, row->dtype()), axis);
    case OpKind::Dot: return masked_length(row, Scalar{}, axis);
    case OpKind::Assert: return masked_length(row, Scalar::of_int(1), axis);
    default: return nullptr;
  }
}

Value* loop_end(Builder& builder, const std::vector<Op*>& sinks, const RowAxis& axis) {
  Value* end = nullptr;
  for (Op* sink : sinks) {
    Value* length = live_length(sink, axis);
    if (!length) {
      return builder.integer(axis.size(), axis.size() < (1 << 30) ? DType::I32 : DType::I64);
    }
    end = end ? builder.max(end, builder.cast(length, end->dtype())) : length;
  }
  return end;
}

// A reduction gathers its chunks lane by lane, and folds the lanes once, after the loop. An
// online sum needs the maximum of each chunk, and so folds them there.
Value* initial_value(Builder& builder, const Value* result) {
  const Op* sink = result->op;
  if (sink->is(OpKind::Least)) return LeastOp{sink}.best()[result->index()];
  Value* acc = sink->operands.back();
  if (sink->is(OpKind::Reduce)) {
    const OpKind combine = result->index() == 0 ? combine_of(sink) : OpKind::Add;
    return builder.constant(identity_of(combine, acc->dtype()),
                            is_online_sum(sink) ? result->type : acc->type);
  }
  return is_narrow_float(acc->dtype()) ? builder.cast(acc, DType::F32) : acc;
}

Value* final_value(Builder& builder, const Op* sink, Value* total) {
  if (is_online_sum(sink) || sink->is(OpKind::Least)) return total;
  const Type& type = sink->result()->type;
  return sink->is(OpKind::Dot) ? builder.cast(total, type.dtype)
                               : builder.value(OpKind::Reduce, {total}, type, sink->attributes);
}

// One trip: computes the chunk of each row that begins at `start`.
class Chunk {
 public:
  Chunk(Builder& builder, const RowAxis& axis, Value* start, int64_t length)
      : builder_(builder), axis_(axis), start_(start), length_(length) {}

  // `totals` begin with the sink's own.
  Values accumulate(const Op* sink, std::span<Value* const> totals) {
    if (sink->is(OpKind::Least)) {
      Op* least = copy(sink);
      const auto count = std::ssize(sink->results);
      std::copy_n(totals.begin(), count, least->operands.begin() + count);
      return least->result_values();
    }
    Value* first = of(sink->operand(0));
    Value* total = totals[0];
    if (is_online_sum(sink)) {
      return OnlineSum(builder_, sink).extend(total, totals[1], first, axis_.dim_of(first));
    }
    if (sink->is(OpKind::Reduce)) return {builder_.apply(combine_of(sink), {total, first})};
    return {builder_.value(OpKind::Dot, {first, of(sink->operand(1)), total}, total->type,
                           sink->attributes)};
  }

  Op* copy(const Op* op) {
    for (Value* operand : op->operands) of(operand);
    Op* copied = clone(builder_, op, chunks_);
    shift(copied);
    if (op->is(OpKind::Iota)) chunks_.set(op->result(), shifted(builder_, copied->result()));
    return copied;
  }

  void shift(Op* op) const {
    if (is_box_access(op)) shift_box({op});
    if (is_indexed_access(op)) limit_lanes({op});
    if (op->is(OpKind::Assert)) limit_assertion(op);
    if (op->is(OpKind::Mask) && op->attributes.integer("dim") == axis_.dim_of(op->result()))
      shift_count(op, op->operands[1]);
  }

  Value* of(Value* value) {
    if (axis_.is_row(value) && !chunks_.has(value)) copy(value->op);
    return chunks_(value);
  }

 private:
  Value* shifted(Builder& builder, Value* index) const {
    return builder.add(index, builder.cast(start_, index->dtype()));
  }

  void shift_count(Op* user, Value*& count) const {
    Builder builder = Builder::before(user);
    Value* left = builder.sub(count, builder.cast(start_, count->dtype()));
    count = builder.apply(OpKind::Min, left, length_);
  }

  void shift_box(BoxAccess box) const {
    const int dim = axis_.dim_of(box.value());
    shift_count(box.op, box.count(dim));
    if (box.dims()[dim] < 0) return;
    Builder builder = Builder::before(box.op);
    Value*& origin = box.origin(box.dims()[dim]);
    origin = shifted(builder, origin);
  }

  // Lanes that a target adds would pass the old mask, though they belong to the next chunk.
  void limit_lanes(IndexedAccess access) const {
    Builder builder = Builder::before(access.op);
    const Shape& shape = access.value()->type.shape;
    const int dim = axis_.dim_of(access.value());
    Value* lane = builder.value(OpKind::Iota, {}, Type::tile(DType::I32, {shape[dim]}));
    Ints dims(shape.size(), -1);
    dims[dim] = 0;
    Value* inside = builder.arrange(builder.apply(OpKind::Lt, lane, length_), dims, shape);
    access.mask() = builder.both(access.mask(), inside);
  }

  void limit_assertion(Op* assertion) const {
    Builder builder = Builder::before(assertion);
    Value*& holds = assertion->operands[0];
    holds = builder.value(OpKind::Mask, {holds, builder.integer(length_)}, holds->type,
                          {{"dim", int64_t{axis_.dim_of(holds)}}, {"fill", int64_t{1}}});
  }

  Builder& builder_;
  const RowAxis& axis_;
  Value* start_;
  int64_t length_;
  ValueMap chunks_;
};

}  // namespace

void replace_with_chunk_loop(const std::vector<Op*>& sinks, const RowAxis& axis, int64_t chunk) {
  Builder builder = Builder::after(sinks.back());
  Value* end = loop_end(builder, sinks, axis);
  Values initial;
  for (const Op* sink : sinks) {
    if (!accumulates(sink)) continue;
    for (const Value* result : sink->result_values())
      initial.push_back(initial_value(builder, result));
  }
  const auto body = [&](Builder& inside, Value* start, const Values& carried) {
    Chunk trip(inside, axis, start, chunk);
    Values totals;
    for (const Op* sink : sinks) {
      if (accumulates(sink)) {
        const Values next = trip.accumulate(sink, std::span(carried).subspan(totals.size()));
        totals.insert(totals.end(), next.begin(), next.end());
      } else {
        trip.copy(sink);
      }
    }
    return totals;
  };
  Op* loop = builder.loop(builder.integer(0, end->dtype()), end,
                          builder.integer(chunk, end->dtype()), initial, body);
  // The most trips that it can have. Those among them that are past its end would do nothing.
  loop->attributes.set("chunks", ceil_div(axis.size(), chunk));
  size_t next = 0;
  for (Op* sink : sinks) {
    Values results;
    while (accumulates(sink) && results.size() < sink->results.size()) {
      results.push_back(final_value(builder, sink, loop->result(next++)));
    }
    replace_op(sink, results);
  }
}

void keep_chunk(const Block& block, const RowAxis& axis, Value* start, int64_t chunk) {
  const auto is_row = [&](const Value* value) { return axis.is_row(value); };
  for (Op* op : find_all(block, [&](const Op* each) {
         return std::ranges::any_of(each->result_values(), is_row) || axis.is_sink(each);
       })) {
    Builder builder = Builder::before(op);
    Chunk part(builder, axis, start, chunk);
    if (op->is(OpKind::Iota)) {
      replace_op(op, {part.of(op->result())});
    } else {
      part.shift(op);
    }
  }
}

void shorten(Function& function, const RowAxis& axis, int64_t chunk) {
  for (Op* op : find_all(*function.body, OpKind::BlockSize)) {
    const int64_t number = op->attributes.integer("axis");
    if (!contains(axis.members(), number)) continue;
    op->kind = OpKind::Constant;
    op->attributes = {{"value", function.axes[number].attributes.integer("size")}};
  }
  for (const int member : axis.members()) function.axes[member].attributes = {{"size", chunk}};
}

}  // namespace tile
