// A dot packs its right operand into panels a few vectors wide. Then, for each strip of rows of the
// left operand, it keeps one block of the result after another in registers.
#include "codegen/cpu/lower/dot_operands.h"

namespace tile::cpu {
namespace {

// The live part of a dot.
struct DotExtents {
  Value* rows;
  Value* columns;
  Value* depth;  // In elements.
};

// One matrix of a batch.
class MatrixProduct {
 public:
  // `addend` is laid out like `out`, or is null for zeros.
  MatrixProduct(const Frame& frame, const DotPlan& plan, const Op* dot, const Values& batch,
                const DotExtents& live, Value* addend, Strip out)
      : plan_(plan),
        left_(frame, plan, dot, 0, batch, live.depth),
        right_(frame, plan, dot, 1, batch, live.depth),
        live_(live),
        addend_(addend),
        out_(out) {}

  void lower(Builder& b) {
    words_ = round_up(b, quotient(b, b.add(live_.depth, plan_.per_word() - 1), plan_.per_word()),
                      plan_.least_depth());
    pack_right(b);
    const std::optional<Strip> whole = whole_left(b);
    const auto strips = [&](Value* begin, Value* end, int64_t height) {
      repeat(b, begin, end, height, [&](Builder& inside, Value* row) {
        multiply_strip(inside, strip_at(inside, whole, row, height), row, height);
      });
    };
    Value* tall = round_down(b, live_.rows, plan_.rows);
    strips(index(b, 0), tall, plan_.rows);
    if (plan_.short_rows < plan_.rows) strips(tall, live_.rows, plan_.short_rows);
  }

 private:
  // For each column of a panel.
  int64_t panel_length() const { return right_.padded(right_.rows()) + 1; }

  // Where the panel that starts at this column does.
  Value* panel_at(Builder& b, Value* column) const {
    return offset(b, panels_, b.mul(column, panel_length()));
  }

  void pack_right(Builder& b) {
    panels_ = array(b, plan_.word(), round_up(right_.columns(), plan_.panel()) * panel_length());
    right_.pack(
        b, words_, live_.columns, [&](Builder& inside, Value* row, Value* column, Value* vector) {
          Value* first = round_down(inside, column, plan_.panel());
          Value* within = inside.add(inside.mul(row, plan_.panel()), inside.sub(column, first));
          write(inside, panel_at(inside, first), within, vector);
        });
  }

  Strip new_strip(Builder& b, int64_t height) const {
    const int64_t stride = left_.padded(left_.columns());
    return {array(b, plan_.word(), height * stride), stride};
  }

  // Writes row `first` and those after it.
  static DotOperand::Sink into(Strip strip, Value* first) {
    return [=](Builder& b, Value* row, Value* column, Value* vector) {
      write(b, strip.pointer, b.add(b.mul(b.sub(row, first), strip.stride), column), vector);
    };
  }

  // All of the left operand, where it is in an array already or must be transposed into one.
  std::optional<Strip> whole_left(Builder& b) const {
    if (const std::optional<Strip> held = left_.in_place(b)) return held;
    if (!left_.is_transposed()) return std::nullopt;
    const Strip whole = new_strip(b, left_.padded(left_.rows()));
    left_.pack(b, live_.rows, words_, into(whole, index(b, 0)));
    return whole;
  }

  Strip strip_at(Builder& b, std::optional<Strip> whole, Value* row, int64_t height) const {
    if (whole) return {offset(b, whole->pointer, b.mul(row, whole->stride)), whole->stride};
    const Strip strip = new_strip(b, height);
    left_.pack_rows(b, row, b.add(row, height), words_, into(strip, row));
    return strip;
  }

  void multiply_strip(Builder& b, Strip strip, Value* row, int64_t height) const {
    repeat(b, index(b, 0), live_.columns, plan_.panel(), [&](Builder& block, Value* column) {
      Value* first = block.add(block.mul(row, out_.stride), column);
      const BlockProduct product{.left = strip,
                                 .panel = panel_at(block, column),
                                 .depth = words_,
                                 .height = height,
                                 .from = addend_ ? offset(block, addend_, first) : nullptr,
                                 .to = {offset(block, out_.pointer, first), out_.stride}};
      multiply_block(block, plan_, product, [&](Builder& inside, Value* step) {
        if (height == plan_.rows) look_ahead(inside, row, column, step);
      });
    });
  }

  // Spreads over the arithmetic the wait for the next strip, and for the next trip's right operand.
  void look_ahead(Builder& b, Value* row, Value* column, Value* step) const {
    using enum Evaluator::Trip;
    const int64_t in_block = ceil_div(right_.rows(), plan_.step());
    const int64_t in_strip = in_block * ceil_div(right_.columns(), plan_.panel());
    const int64_t in_dot = in_strip * (left_.rows() / plan_.rows);
    Value* of_strip = b.add(b.mul(quotient(b, column, plan_.panel()), in_block), step);
    Value* of_dot = b.add(b.mul(quotient(b, row, plan_.rows), in_strip), of_strip);
    right_.anticipate(b, index(b, 0), right_.rows() * plan_.per_word(), of_dot, in_dot, Next);
    if (left_.is_transposed()) {
      left_.anticipate(b, index(b, 0), left_.rows(), of_dot, in_dot, Next);
    } else {
      left_.anticipate(b, b.add(row, plan_.rows), plan_.rows, of_strip, in_strip, This);
    }
  }

  const DotPlan& plan_;
  DotOperand left_;
  DotOperand right_;
  DotExtents live_;
  Value* addend_;
  Strip out_;
  Value* words_ = nullptr;
  Value* panels_ = nullptr;
};

// The array that holds the accumulator, or null if that is all zeros.
Value* place_addend(const Frame& frame, Builder& b, const Value* acc, const Values& extents,
                    const View& out) {
  if (constant_number(acc) == 0.0) return nullptr;
  if (!frame.fusion.is_fused(acc)) return frame.view(acc).pointer;
  copy_tile(frame, b, acc, extents, out);
  return out.pointer;
}

}  // namespace

void lower_dot(const Frame& frame, Builder& b, const Op* op, const View& out) {
  const DotPlan plan(frame, op);
  const int row_dim = op->result()->type.rank() - 2;
  const int64_t columns = op->result()->type.shape.back().size;
  Values extents = frame.needed(b, op->result());
  Value* addend = place_addend(frame, b, op->operand(2), extents, out);
  const DotExtents live{
      .rows = round_up(b, extents[row_dim], plan.short_rows),
      .columns = b.apply(OpKind::Min, round_up(b, extents.back(), plan.panel()), columns),
      .depth = frame.count(b, frame.extents.folded(op), op->operand(1)->type.size(row_dim))};
  extents.resize(row_dim);
  for_each_row(b, extents, -1, [&](Builder& inside, const Values& batch) {
    Values corner = batch;
    corner.resize(row_dim + 2, index(inside, 0));
    Value* first = out.offset_of(inside, corner);
    MatrixProduct(frame, plan, op, batch, live, addend ? offset(inside, addend, first) : nullptr,
                  {offset(inside, out.pointer, first), round_up(columns, plan.width)})
        .lower(inside);
  });
}

}  // namespace tile::cpu
