// A dot packs its right operand into panels a few vectors wide. Then, for each strip of rows of the
// left operand, it keeps one block of the result after another in registers.
#include <algorithm>

#include "codegen/lower/cpu/loops.h"

namespace tile::cpu {
namespace {

constexpr int64_t kCacheLine = 64;
// Prefetches come a few at a time, since a burst of them stalls like loads do.
constexpr int64_t kStepsBetweenPrefetches = 16;
constexpr int64_t kMostPrefetches = 8;

// The part of the result that stays in registers.
struct RegisterBlock {
  int64_t rows = 1;
  int64_t vectors = 1;
};

// The block that does the most multiplies for each load. The vectors of the right operand count
// fourfold: they stream from a further cache than the strip does.
RegisterBlock choose_block(int64_t rows, int64_t vectors, int64_t registers) {
  constexpr int64_t kMostRows = 12;
  const auto merit = [](RegisterBlock block) {
    return static_cast<double>(block.rows * block.vectors) /
           static_cast<double>(block.rows + 4 * block.vectors);
  };
  RegisterBlock best;
  for (int64_t across = 1; across <= vectors; ++across) {
    const int64_t down = std::min({(registers - across - 1) / across, kMostRows, rows});
    if (vectors % across == 0 && down > 0 && merit({down, across}) > merit(best))
      best = {down, across};
  }
  return best;
}

// The height of the blocks for the rows that are left over; it divides both counts.
int64_t short_height(int64_t rows, int64_t block_rows) {
  int64_t height = std::max<int64_t>(1, block_rows / 3);
  while (rows % height != 0 || block_rows % height != 0) --height;
  return height;
}

class DotLowering {
 public:
  DotLowering(const Frame& frame, const Op* op, const View& out)
      : frame_(frame),
        op_(op),
        out_(out),
        dtype_(op->result()->dtype()),
        row_dim_(op->result()->type.rank() - 2),
        m_(op->result()->type.size(row_dim_)),
        n_(op->result()->type.size(row_dim_ + 1)),
        k_(op->operand(1)->type.size(row_dim_)),
        width_(frame.width_for(n_)) {
    const int64_t registers_per_vector =
        ceil_div(width_ * bytes_of(dtype_), frame.target.vector_bytes);
    block_ = choose_block(m_, ceil_div(n_, width_), frame.target.registers / registers_per_vector);
    short_rows_ = short_height(m_, block_.rows);
    panel_ = block_.vectors * width_;
  }

  void lower(Builder& b) {
    Values extents = frame_.needed(b, op_->result());
    const Value* acc = op_->operand(2);
    if (acc->defined_by(OpKind::Constant)) {
      start_ = constant_from(b, acc->op, "value");
    } else if (frame_.fusion.is_fused(acc)) {
      copy_tile(frame_, b, acc, extents, out_);
      addend_ = &out_;
    } else {
      addend_ = &frame_.view(acc);
    }
    rows_ = round_up(b, extents[row_dim_], short_rows_);
    columns_ = b.apply(OpKind::Min, round_up(b, extents.back(), panel_), n_);
    depth_ = frame_.count(b, frame_.extents.folded(op_), k_);
    extents.resize(row_dim_);
    for_each_row(b, extents, -1, [&](Builder& inside, const Values& batch) {
      batch_ = batch;
      multiply_matrices(inside);
    });
  }

 private:
  // Rows of the left operand, `stride` elements apart.
  struct Strip {
    Value* pointer;
    int64_t stride;
  };

  // Takes a vector of an operand that starts at this row and column.
  using Sink = std::function<void(Builder&, Value* row, Value* column, Value* vector)>;

  Values at(Value* row, Value* column) const {
    Values coordinates = batch_;
    coordinates.insert(coordinates.end(), {row, column});
    return coordinates;
  }

  // Sweeps one row or column of an operand, in the dtype of the result.
  void read_line(Builder& b, const Value* operand, const Values& where, int dim, Value* extent,
                 const Sink& sink) const {
    sweep(frame_, b, {where, dim, operand->type.size(dim), extent},
          [&](Evaluator& evaluator, const Point& point, Value*) {
            Value* vector = evaluator.b.cast(evaluator.evaluate(operand, point), dtype_);
            sink(evaluator.b, point.at[row_dim_], point.at.back(),
                 spread(evaluator.b, vector, point.shape()));
          });
  }

  void pack_rows(Builder& b, const Value* operand, Value* begin, Value* end, Value* columns,
                 const Sink& sink) const {
    repeat(b, begin, end, 1, [&](Builder& inside, Value* row) {
      read_line(inside, operand, at(row, row), row_dim_ + 1, columns, sink);
    });
  }

  bool is_transposed(const Value* operand) const {
    return frame_.fusion.fastest_dim(operand) == row_dim_ &&
           frame_.width_for(operand->type.size(row_dim_)) >=
               frame_.width_for(operand->type.size(row_dim_ + 1));
  }

  // Reads a vector's worth of columns, and turns them square by square. The sink gets rows up to
  // the next multiple of the width.
  void pack_columns(Builder& b, const Value* operand, Value* rows, Value* columns,
                    const Sink& sink) const {
    const int64_t side = frame_.width_for(operand->type.size(row_dim_ + 1));
    const int64_t stride = padded(operand->type.size(row_dim_));
    Value* staged = array(b, dtype_, side * stride);
    repeat(b, index(b, 0), columns, side, [&](Builder& group, Value* first) {
      repeat(group, first, group.min(group.add(first, side), columns), 1,
             [&](Builder& line, Value* column) {
               Value* to = offset(line, staged, line.mul(line.sub(column, first), stride));
               read_line(line, operand, at(column, column), row_dim_, rows,
                         [&](Builder& inside, Value* row, Value*, Value* vector) {
                           write(inside, to, row, vector);
                         });
             });
      repeat(group, index(group, 0), rows, side, [&](Builder& inside, Value* row) {
        Values square;
        for (int64_t i = 0; i < side; ++i)
          square.push_back(read(inside, staged, inside.add(row, i * stride), {side}));
        square = transpose(inside, square);
        for (int64_t i = 0; i < side; ++i) sink(inside, inside.add(row, i), first, square[i]);
      });
    });
  }

  // An odd number of vectors, so that the rows of an array do not fight over the same cache sets.
  int64_t padded(int64_t size) const {
    const int64_t width = frame_.width_for(size);
    return (ceil_div(size, width) | 1) * width;
  }

  // Where the panel that starts at this column does.
  Value* panel_at(Builder& b, Value* panels, Value* column) const {
    return offset(b, panels, b.mul(column, padded(k_) + 1));
  }

  Value* pack_right(Builder& b) const {
    Value* panels = array(b, dtype_, round_up(n_, panel_) * (padded(k_) + 1));
    const Sink sink = [&](Builder& inside, Value* row, Value* column, Value* vector) {
      Value* first = round_down(inside, column, panel_);
      Value* within = inside.add(inside.mul(row, panel_), inside.sub(column, first));
      write(inside, panel_at(inside, panels, first), within, vector);
    };
    if (is_transposed(op_->operand(1))) {
      pack_columns(b, op_->operand(1), depth_, columns_, sink);
    } else {
      pack_rows(b, op_->operand(1), index(b, 0), depth_, columns_, sink);
    }
    return panels;
  }

  // Writes row `first` and those after it.
  static Sink into(Strip strip, Value* first) {
    return [=](Builder& b, Value* row, Value* column, Value* vector) {
      write(b, strip.pointer, b.add(b.mul(b.sub(row, first), strip.stride), column), vector);
    };
  }

  // All of the left operand, where it is in an array already or must be transposed into one.
  std::optional<Strip> whole_left(Builder& b) const {
    const Value* left = op_->operand(0);
    if (!frame_.fusion.is_fused(left) && left->dtype() == dtype_) {
      const View& view = frame_.view(left);
      Value* first = view.offset_of(b, at(index(b, 0), index(b, 0)));
      return Strip{offset(b, view.pointer, first), round_up(k_, frame_.width_for(k_))};
    }
    if (!is_transposed(left)) return std::nullopt;
    const Strip whole{array(b, dtype_, padded(m_) * padded(k_)), padded(k_)};
    pack_columns(b, left, rows_, depth_, into(whole, index(b, 0)));
    return whole;
  }

  void multiply_matrices(Builder& b) const {
    Value* panels = pack_right(b);
    const std::optional<Strip> whole = whole_left(b);
    const auto strips = [&](Value* begin, Value* end, int64_t height) {
      repeat(b, begin, end, height, [&](Builder& inside, Value* row) {
        Strip strip{};
        if (whole) {
          strip = {offset(inside, whole->pointer, inside.mul(row, whole->stride)), whole->stride};
        } else {
          strip = {array(inside, dtype_, height * padded(k_)), padded(k_)};
          pack_rows(inside, op_->operand(0), row, inside.add(row, height), depth_,
                    into(strip, row));
        }
        repeat(inside, index(inside, 0), columns_, panel_, [&](Builder& block, Value* column) {
          multiply_block(block, strip, panel_at(block, panels, column), row, column, height);
        });
      });
    };
    Value* tall = round_down(b, rows_, block_.rows);
    strips(index(b, 0), tall, block_.rows);
    if (short_rows_ < block_.rows) strips(tall, rows_, short_rows_);
  }

  Values multiply_step(Builder& b, Strip strip, Value* panel, Value* k, Values sums) const {
    Value* left = offset(b, strip.pointer, k);
    Value* right = offset(b, panel, b.mul(k, panel_));
    Values vectors;
    for (int64_t i = 0; i < block_.vectors; ++i)
      vectors.push_back(read(b, right, index(b, i * width_), {width_}));
    for (int64_t row = 0; row < std::ssize(sums) / block_.vectors; ++row) {
      Value* factor = spread(b, read(b, left, index(b, row * strip.stride), {}), {width_});
      for (int64_t i = 0; i < block_.vectors; ++i) {
        Value*& sum = sums[row * block_.vectors + i];
        sum = is_float(dtype_) ? b.apply(OpKind::Fma, {factor, vectors[i], sum})
                               : b.add(sum, b.mul(factor, vectors[i]));
      }
    }
    return sums;
  }

  // Prefetches one of `shares` equal parts of an operand's `rows` rows from `first` on.
  void anticipate(Builder& b, const Value* operand, Value* first, int64_t rows, Value* share,
                  int64_t shares, Evaluator::Trip trip) const {
    const bool by_column = is_transposed(operand);
    const int64_t columns = operand->type.shape.back().size;
    const int64_t line = kCacheLine / bytes_of(operand->dtype());
    const int64_t lines_in_run = ceil_div(by_column ? rows : columns, line);
    const int64_t lines =
        std::min(ceil_div(lines_in_run * (by_column ? columns : rows), shares), kMostPrefetches);
    for (int64_t i = 0; i < lines; ++i) {
      Value* number = b.add(b.mul(share, lines), i);
      Value* run = b.apply(OpKind::Div, b.cast(number, DType::U32), lines_in_run);
      run = b.cast(run, DType::I64);
      Value* along = b.mul(b.sub(number, b.mul(run, lines_in_run)), line);
      const Point point = by_column ? Point{at(b.add(first, along), run), row_dim_}
                                    : Point{at(b.add(first, run), along), row_dim_ + 1};
      Evaluator(frame_, b).anticipate(operand, point, trip);
    }
  }

  // Spreads over the arithmetic the wait for the next strip, and for the next trip's right operand.
  void look_ahead(Builder& b, Value* row, Value* column, Value* k) const {
    const int64_t in_block = ceil_div(k_, kStepsBetweenPrefetches);
    const int64_t in_strip = in_block * ceil_div(n_, panel_);
    const int64_t in_dot = in_strip * (m_ / block_.rows);
    Value* of_strip = b.add(b.mul(b.apply(OpKind::Div, column, panel_), in_block),
                            b.apply(OpKind::Div, k, kStepsBetweenPrefetches));
    Value* of_dot = b.add(b.mul(b.apply(OpKind::Div, row, block_.rows), in_strip), of_strip);
    anticipate(b, op_->operand(1), index(b, 0), k_, of_dot, in_dot, Evaluator::Trip::Next);
    if (is_transposed(op_->operand(0))) {
      anticipate(b, op_->operand(0), index(b, 0), m_, of_dot, in_dot, Evaluator::Trip::Next);
    } else {
      anticipate(b, op_->operand(0), b.add(row, block_.rows), block_.rows, of_strip, in_strip,
                 Evaluator::Trip::This);
    }
  }

  // The sums start from 0 and meet the accumulator at the end. That rounds less, and gives the
  // accumulator time to arrive.
  void multiply_block(Builder& b, Strip strip, Value* panel, Value* row, Value* column,
                      int64_t height) const {
    const int64_t count = height * block_.vectors;
    Value* first = out_.offset_of(b, at(row, column));
    Value* from = addend_ ? offset(b, addend_->pointer, first) : nullptr;
    Value* to = offset(b, out_.pointer, first);
    Values places;
    for (int64_t i = 0; i < count; ++i) {
      places.push_back(
          index(b, i / block_.vectors * round_up(n_, width_) + i % block_.vectors * width_));
      prefetch(b, from ? from : to, places.back(), /*level=*/1);
    }
    const auto step = [&](Builder& inside, Value* k, const Values& sums) {
      return multiply_step(inside, strip, panel, k, sums);
    };
    const auto steps = [&](Builder& inside, Value* k, const Values& sums) {
      if (height == block_.rows) look_ahead(inside, row, column, k);
      Value* end = inside.min(inside.add(k, kStepsBetweenPrefetches), depth_);
      return inside.loop(k, end, index(inside, 1), sums, step)->result_values();
    };
    const Values zeros(count, b.constant(Scalar{}, vector_of(dtype_, width_)));
    const Op* loop = b.loop(index(b, 0), depth_, index(b, kStepsBetweenPrefetches), zeros, steps);
    for (int64_t i = 0; i < count; ++i) {
      write(b, to, places[i],
            b.add(loop->result(i), from ? read(b, from, places[i], {width_}) : start_));
    }
  }

  const Frame& frame_;
  const Op* op_;
  const View& out_;
  DType dtype_;
  int row_dim_;
  int64_t m_, n_, k_;
  int64_t width_;
  RegisterBlock block_;
  int64_t short_rows_ = 1;
  int64_t panel_ = 1;  // In columns.

  const View* addend_ = nullptr;  // The accumulator, unless every lane of it is `start_`.
  Value* start_ = nullptr;
  Value* rows_ = nullptr;
  Value* columns_ = nullptr;
  Value* depth_ = nullptr;
  Values batch_;
};

}  // namespace

void lower_dot(const Frame& frame, Builder& b, const Op* op, const View& out) {
  DotLowering(frame, op, out).lower(b);
}

}  // namespace tile::cpu
