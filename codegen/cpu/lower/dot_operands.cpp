#include "codegen/cpu/lower/dot_operands.h"

#include <algorithm>

#include "codegen/cpu/lower/primitives.h"

namespace tile::cpu {

DotOperand::DotOperand(const Frame& frame, const DotPlan& plan, const Op* dot, int side,
                       Values batch, Value* depth)
    : frame_(frame),
      plan_(plan),
      tile_(dot->operand(side)),
      folded_(frame.extents.folded(dot)),
      batch_(std::move(batch)),
      depth_(depth),
      row_dim_(tile_->type.rank() - 2),
      depth_dim_(row_dim_ + 1 - side),
      is_transposed_(frame.fusion.fastest_dim(tile_) == row_dim_ &&
                     frame.width_for(rows()) >= frame.width_for(columns())) {}

Values DotOperand::at(Value* row, Value* column) const {
  Values coordinates = batch_;
  coordinates.insert(coordinates.end(), {row, column});
  return coordinates;
}

int64_t DotOperand::words_along(int dim) const {
  const int64_t size = tile_->type.size(dim);
  return dim == depth_dim_ ? round_up(ceil_div(size, plan_.per_word()), plan_.least_depth()) : size;
}

int64_t DotOperand::padded(int64_t size) const {
  const int64_t width = frame_.width_for(size);
  return (ceil_div(size, width) | 1) * width;
}

std::optional<Strip> DotOperand::in_place(Builder& b) const {
  const Value* held = tile_;
  // The dot stops where this mask begins.
  const Op* mask = held->defined_by(OpKind::Mask);
  if (mask && frame_.fusion.is_fused(held) && mask->attributes.integer("dim") == depth_dim_ &&
      mask->operand(1) == folded_) {
    held = mask->operand(0);
  }
  if (frame_.fusion.is_fused(held) || held->dtype() != plan_.word()) return std::nullopt;
  const View& view = frame_.view(held);
  return Strip{offset(b, view.pointer, view.offset_of(b, at(index(b, 0), index(b, 0)))),
               round_up(columns(), frame_.width_for(columns()))};
}

// Along the depth, the point is in elements. Halves of pairs that lie past the depth are 0 in both
// operands, since 0 times infinity is not.
Value* DotOperand::word_at(Evaluator& evaluator, Point point, Value* active) const {
  Builder& b = evaluator.b;
  const auto elements = [&](DType dtype) {
    return spread(b, b.cast(evaluator.evaluate(tile_, point), dtype), point.shape());
  };
  if (plan_.per_word() == 1) return elements(plan_.word());
  const auto halves = [&](Value* is_live) {
    return b.select(is_live, bitcast(b, elements(DType::BF16), DType::U16),
                    b.integer(0, DType::U16));
  };
  if (point.dim == depth_dim_) return as_pairs(b, halves(active));
  Builder& outside = evaluator.outside();
  Value* word = point.at[depth_dim_];
  Values parts;
  for (const int64_t half : {0, 1}) {
    Value* position = outside.add(outside.mul(word, 2), half);
    point.at[depth_dim_] = outside.min(position, outside.add(depth_, -1));
    Value* bits = b.cast(halves(evaluator.assume(outside.less(position, depth_))), DType::U32);
    parts.push_back(b.apply(OpKind::Shl, bits, 16 * half));
  }
  return b.apply(OpKind::Or, parts);
}

// Sweeps rows or columns side by side. The sink gets a vector of each, of `width` words.
void DotOperand::read_lines(Builder& b, const Values& lines, int dim, Value* extent, int64_t width,
                            const LinesSink& sink) const {
  const int64_t per_word = dim == depth_dim_ ? plan_.per_word() : 1;
  const Row row{at(lines[0], lines[0]), dim, tile_->type.size(dim),
                dim == depth_dim_ ? depth_ : extent, width * per_word};
  sweep(frame_, b, row, [&](Evaluator& evaluator, const Point& first, Value* active) {
    Values vectors;
    for (Value* line : lines) {
      Point point{at(line, line), dim, first.width};
      point.at[dim] = first.at[dim];
      vectors.push_back(word_at(evaluator, point, active));
    }
    sink(evaluator.b, quotient(evaluator.b, first.at[dim], per_word), vectors);
  });
}

void DotOperand::pack_rows(Builder& b, Value* begin, Value* end, Value* columns,
                           const Sink& sink) const {
  repeat(b, begin, end, 1, [&](Builder& line, Value* row) {
    read_lines(line, {row}, row_dim_ + 1, columns, frame_.width_for(this->columns()),
               [&](Builder& inside, Value* column, const Values& vectors) {
                 sink(inside, row, column, vectors[0]);
               });
  });
}

// Transposes square after square. One that reaches past the last column reads that again.
void DotOperand::pack_columns(Builder& b, Value* rows, Value* columns, const Sink& sink) const {
  const int64_t side = frame_.width_for(this->columns());
  repeat(b, index(b, 0), columns, side, [&](Builder& group, Value* first) {
    Values lines;
    for (int64_t i = 0; i < side; ++i)
      lines.push_back(group.min(group.add(first, i), group.add(columns, -1)));
    read_lines(group, lines, row_dim_, rows, side,
               [&](Builder& inside, Value* row, const Values& vectors) {
                 const Values square = transpose(inside, vectors);
                 for (int64_t i = 0; i < side; ++i)
                   sink(inside, inside.add(row, i), first, square[i]);
               });
  });
}

void DotOperand::pack(Builder& b, Value* rows, Value* columns, const Sink& sink) const {
  if (is_transposed_) return pack_columns(b, rows, columns, sink);
  pack_rows(b, index(b, 0), rows, columns, sink);
}

void DotOperand::anticipate(Builder& b, Value* first, int64_t count, Value* share, int64_t shares,
                            Evaluator::Trip trip) const {
  // A burst of prefetches stalls like loads do.
  constexpr int64_t kMostAtOnce = 8;
  const int64_t length = tile_->type.shape.back().size;
  const int64_t line = kCacheLine / bytes_of(tile_->dtype());
  const int64_t runs = is_transposed_ ? length : count;
  const int64_t lines = ceil_div(is_transposed_ ? count : length, line);  // In each run.
  const int64_t at_once = std::min(next_power_of_two(ceil_div(runs * lines, shares)), kMostAtOnce);
  const int64_t along = std::min(at_once, lines);
  const int64_t across = at_once / along;
  const int64_t pieces = ceil_div(lines, along);
  const int64_t idle = std::max<int64_t>(shares - pieces * ceil_div(runs, across), 0);
  b.when(b.apply(OpKind::Le, {index(b, idle), share}), [&](Builder& inside) {
    Value* number = inside.add(share, -idle);
    Value* group = quotient(inside, number, pieces);
    Value* start = inside.mul(inside.sub(number, inside.mul(group, pieces)), along * line);
    for (int64_t i = 0; i < across * along; ++i) {
      Value* run = inside.add(inside.mul(group, across), i / along);
      Value* within = inside.add(start, i % along * line);
      const Point point = is_transposed_ ? Point{at(inside.add(first, within), run), row_dim_}
                                         : Point{at(inside.add(first, run), within), row_dim_ + 1};
      Evaluator(frame_, inside).anticipate(tile_, point, trip);
    }
  });
}

}  // namespace tile::cpu
