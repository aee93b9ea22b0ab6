// A scan is traced as a loop in which each lane meets the one 1, 2, 4... places before it. Along
// the last dimension, those steps are needed only within a vector: one more adds what came before.
#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/cpu/lower/loops.h"

namespace tile::cpu {
namespace {

class ScanLowering {
 public:
  ScanLowering(Frame& frame, ForOp loop)
      : frame_(frame),
        loop_(loop),
        shape_(loop.carried(0)->type.shape),
        dim_(static_cast<int>(shape_.size()) - 1),
        width_(frame.width_for(shape_.back().size)),
        is_reverse_(loop.op->attributes.flag("reverse")) {}

  void lower(Builder& b) {
    Values extents;
    for (const Dim& dim : shape_) extents.push_back(index(b, dim.size));
    for_each_row(b, extents, dim_,
                 [&](Builder& inside, const Values& at) { scan_row(inside, at); });
  }

 private:
  void scan_row(Builder& b, const Values& at) {
    const int64_t length = round_up(shape_.back().size, width_);
    const auto body = [&](Builder& inside, Value* done, const Values& before) {
      Point point{at, dim_, width_};
      point.at[dim_] = is_reverse_ ? inside.sub(index(inside, length - width_), done) : done;
      return scan_vector(inside, point, before);
    };
    Values nothing;
    for (size_t i = 0; i < loop_.carried_count(); ++i)
      nothing.push_back(b.constant(Scalar{}, vector_of(loop_.carried(i)->dtype(), width_)));
    b.loop(index(b, 0), index(b, length), index(b, width_), nothing, body);
  }

  // `before` has the total so far in each lane, and so has the result.
  Values scan_vector(Builder& b, const Point& point, const Values& before) {
    Evaluator evaluator(frame_, b);
    Values own;
    for (size_t i = 0; i < loop_.carried_count(); ++i)
      own.push_back(spread(b, evaluator.evaluate(loop_.initial(i), point), point.shape()));
    Value* lanes = lane_numbers(b, DType::I32, width_);
    for (int64_t step = 0, distance = 1; distance < width_; ++step, distance *= 2) {
      Value* is_within = is_reverse_ ? b.both(b.apply(OpKind::Lt, lanes, width_ - distance),
                                              has_neighbour(b, point, step))
                                     : b.less(b.integer(distance - 1), lanes);
      own = combine(b, point, is_within, shifted(b, own, distance), own);
    }
    Point edge{point.at};
    if (is_reverse_) edge.at[dim_] = b.add(edge.at[dim_], width_ - 1);
    own = combine(b, point, has_neighbour(b, edge, 0), before, own);

    Values totals;
    for (size_t i = 0; i < own.size(); ++i) {
      evaluator.store(frame_.view(loop_.op->result(i)), point, own[i]);
      totals.push_back(shuffle(b, own[i], own[i], Ints(width_, is_reverse_ ? 0 : width_ - 1)));
    }
    return totals;
  }

  Values shifted(Builder& b, Values vectors, int64_t distance) const {
    Ints lanes;
    for (int64_t lane = 0; lane < width_; ++lane)
      lanes.push_back((lane + (is_reverse_ ? distance : width_ - distance)) % width_);
    for (Value*& vector : vectors) vector = shuffle(b, vector, vector, lanes);
    return vectors;
  }

  // Whether the loop's trip of this number finds a live lane to combine with.
  Value* has_neighbour(Builder& b, const Point& point, int64_t step) {
    frame_.set_scalar(loop_.index(), b.integer(step, loop_.index()->dtype()));
    Evaluator evaluator(frame_, b);
    evaluator.inline_block(loop_.op->body());
    return evaluator.evaluate(loop_.yielded(0)->op->operand(0), point);
  }

  Values combine(Builder& b, const Point& point, Value* where, const Values& other,
                 const Values& own) const {
    Evaluator evaluator(frame_, b);
    evaluator.inline_block(loop_.op->body());
    for (size_t i = 0; i < own.size(); ++i) evaluator.substitute(loop_.carried(i), point, own[i]);
    for (const Op* pick : find_all(loop_.op->body(), OpKind::Pick))
      evaluator.substitute(pick->result(), point, other[pick->operand(0)->index() - 1]);
    Values results;
    for (size_t i = 0; i < own.size(); ++i) {
      Value* both = evaluator.evaluate(loop_.yielded(i)->op->operand(1), point);
      results.push_back(b.select(where, both, own[i]));
    }
    return results;
  }

  Frame& frame_;
  ForOp loop_;
  Shape shape_;
  int dim_;
  int64_t width_;
  bool is_reverse_;
};

// Whether the op is one that combines lane by lane, or the pick of a neighbour in the same row.
bool suits_row_scan(const Op* op, ForOp loop) {
  if (op->is(OpKind::Pick)) {
    return op->operand(0)->owner == &loop.op->body() && op->operand(0)->type.is_tile() &&
           depends_on(op->operands.back(), loop.index());
  }
  if (op->is(OpKind::Arrange)) {
    const auto is_carried = [&](const Value* input) {
      return input->owner == &loop.op->body() && input != loop.index();
    };
    return std::ranges::none_of(inputs_of(op->operand(0)), is_carried);
  }
  return is_elementwise(op->kind) || op->is(OpKind::Iota, OpKind::Constant, OpKind::Yield);
}

}  // namespace

bool is_row_scan(ForOp loop) {
  if (!loop.op->attributes.has("reverse") || loop.carried_count() == 0) return false;
  const Op* first = loop.yielded(0)->op;
  for (size_t i = 0; i < loop.carried_count(); ++i) {
    const Op* choice = loop.yielded(i)->defined_by(OpKind::Select);
    if (!choice || !choice->result()->type.is_tile() || choice->operand(0) != first->operand(0) ||
        choice->operand(2) != loop.carried(i)) {
      return false;
    }
  }
  const auto suits = [&](const auto& op) { return suits_row_scan(op.get(), loop); };
  return has_op(loop.op->body(), OpKind::Pick) && std::ranges::all_of(loop.op->body().ops, suits);
}

void lower_row_scan(Frame& frame, Builder& b, ForOp loop) { ScanLowering(frame, loop).lower(b); }

}  // namespace tile::cpu
