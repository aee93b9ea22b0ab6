#include "codegen/cpu/lower/vectors.h"

#include <algorithm>
#include <array>

namespace tile::cpu {
namespace {

void append_mask(Builder& b, Values& operands, Value* mask, const Shape& shape) {
  if (mask && constant_int(mask) != 1) operands.push_back(spread(b, mask, shape));
}

// The lanes that interleave runs of `run` from two vectors, within groups of `group` lanes: from
// the lower half of each group, or the upper.
Ints interleaving(int64_t width, int64_t group, int64_t run, bool upper) {
  Ints lanes;
  for (int64_t lane = 0; lane < width; ++lane) {
    const int64_t within = lane % group;
    const int64_t source = lane - within + (upper ? group / 2 : 0) + within / (2 * run) * run;
    lanes.push_back(source + within % run + (within / run % 2) * width);
  }
  return lanes;
}

// Transposes the squares of `side` rows, `distance` apart, by `side` runs.
void transpose_squares(Builder& b, Values& rows, int64_t side, int64_t distance, int64_t run) {
  const auto width = std::ssize(rows);
  for (int64_t done = 1; done < side; done *= 2) {
    Values next(width);
    for (int64_t row = 0; row < width; ++row) {
      const int64_t within = row / distance % side;
      const int64_t first = row + (within / 2 - within) * distance;
      next[row] = shuffle(b, rows[first], rows[first + side / 2 * distance],
                          interleaving(width, side * run, run, within % 2 == 1));
    }
    rows = next;
  }
}

}  // namespace

Value* array(Builder& b, DType dtype, int64_t size) {
  return b.value(OpKind::Array, {}, Type::pointer(dtype), {{"size", size}});
}

Value* offset(Builder& b, Value* pointer, Value* elements) {
  if (constant_int(elements) == 0) return pointer;
  return b.value(OpKind::Offset, {pointer, elements}, pointer->type);
}

void prefetch(Builder& b, Value* pointer, Value* at, int64_t level) {
  b.create(OpKind::Prefetch, {pointer, at}, {}, {{"level", level}});
}

Value* read(Builder& b, Value* pointer, Value* at, const Shape& shape, Value* mask) {
  Values operands{pointer, at};
  append_mask(b, operands, mask, shape);
  return b.value(OpKind::Read, operands, Type::tile(pointer->dtype(), shape));
}

void write(Builder& b, Value* pointer, Value* at, Value* value, Value* mask) {
  Values operands{pointer, at, value};
  append_mask(b, operands, mask, value->type.shape);
  b.create(OpKind::Write, operands);
}

Value* spread(Builder& b, Value* value, const Shape& shape) {
  if (value->type.shape == shape) return value;
  return b.value(OpKind::Splat, {value}, Type::tile(value->dtype(), shape));
}

Value* bitcast(Builder& b, Value* value, DType dtype) {
  return b.value(OpKind::Bitcast, {value}, value->type.with(dtype));
}

Value* shuffle(Builder& b, Value* first, Value* second, Ints lanes) {
  const Type type = vector_of(first->dtype(), std::ssize(lanes));
  return b.value(OpKind::Shuffle, {first, second}, type, {{"lanes", std::move(lanes)}});
}

Value* extract(Builder& b, Value* value, Value* lane) {
  if (value->type.is_scalar()) return value;
  return b.value(OpKind::Extract, {value, lane}, Type::scalar(value->dtype()));
}

// Each round halves the runs that are yet to be folded, and so can put two vectors into one.
Values fold_lanes(Builder& b, OpKind combine, Values vectors) {
  const auto count = std::ssize(vectors);
  for (int64_t half = vectors[0]->type.elements() / 2; half > 0; half /= 2) {
    const auto together = std::min<int64_t>(std::ssize(vectors), 2);
    Values next;
    for (int64_t i = 0; i < std::ssize(vectors); i += together) {
      std::array<Ints, 2> lanes;
      for (int64_t lane = 0; lane < together * vectors[i]->type.elements(); ++lane)
        lanes[lane / half % 2].push_back(lane);
      Value* other = vectors[i + together - 1];
      next.push_back(b.apply(combine, {shuffle(b, vectors[i], other, lanes[0]),
                                       shuffle(b, vectors[i], other, lanes[1])}));
    }
    vectors = next;
  }
  Values totals;
  for (int64_t i = 0; i < count; ++i) totals.push_back(extract(b, vectors[0], index(b, i)));
  return totals;
}

// Shuffles within 16 bytes, and of whole such pieces, are the ones that every machine does well.
Values transpose(Builder& b, Values rows) {
  const auto width = std::ssize(rows);
  const int64_t piece = std::min<int64_t>(width, 16 / bytes_of(rows[0]->dtype()));
  transpose_squares(b, rows, piece, 1, 1);
  transpose_squares(b, rows, width / piece, piece, piece);
  return rows;
}

void repeat(Builder& b, Value* begin, Value* end, int64_t step,
            const std::function<void(Builder&, Value*)>& body) {
  const auto first = constant_int(begin);
  const auto last = constant_int(end);
  if (first && last && *last <= *first + step) {
    if (*first < *last) body(b, begin);
    return;
  }
  b.loop(begin, end, index(b, step), {}, [&](Builder& inside, Value* at, const Values&) {
    body(inside, at);
    return Values{};
  });
}

// Unsigned division is the cheaper.
Value* quotient(Builder& b, Value* value, int64_t divisor) {
  if (divisor == 1) return value;
  return b.cast(b.apply(OpKind::Div, b.cast(value, DType::U64), divisor), value->dtype());
}

Value* round_down(Builder& b, Value* value, int64_t multiple) {
  if (multiple == 1) return value;
  if (power_of_two_in(multiple) == multiple) return b.apply(OpKind::And, value, -multiple);
  return b.mul(quotient(b, value, multiple), multiple);
}

}  // namespace tile::cpu
