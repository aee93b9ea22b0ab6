#include <algorithm>

#include "codegen/cpu/lower/loops.h"

namespace tile::cpu {
namespace {

// Rows that are folded side by side share their loop, their common loads and the last shuffles.
constexpr int64_t kRowsTogether = 4;

Values without(Values values, int dim) {
  values.erase(values.begin() + dim);
  return values;
}

class ReduceLowering {
 public:
  ReduceLowering(const Frame& frame, Builder& b, const Op* op, const View& out)
      : frame_(frame),
        op_(op),
        out_(out),
        tile_(op->operand(0)),
        combine_(combine_of(op)),
        dim_(static_cast<int>(op->attributes.integer("dim"))),
        extents_(frame.needed(b, op->result())) {
    extents_.insert(extents_.begin() + dim_,
                    frame.count(b, frame.extents.folded(op), tile_->type.size(dim_)));
  }

  Value* lower(Builder& b) const {
    if (tile_->type.rank() == 1) return fold(b, {row_at({index(b, 0)})}, -1)[0];
    const int along = frame_.fusion.fastest_dim(tile_);
    if (along == dim_) {
      fold_each_row(b);
    } else {
      fold_whole_rows(b, along);
    }
    return nullptr;
  }

 private:
  Row row_at(Values at) const {
    return {std::move(at), dim_, tile_->type.size(dim_), extents_[dim_]};
  }

  // What a dimension of the tile is in the result.
  int kept(int dim) const { return dim > dim_ ? dim - 1 : dim; }

  // The machine's own prefetching does not follow a walk from one group of rows to the next. Short
  // rows would leave too little time for that, so they look to the next trip.
  void anticipate(Evaluator& evaluator, Point point, int across) const {
    constexpr int64_t kShortRow = 128;
    const bool is_short = tile_->type.size(point.dim) <= kShortRow;
    if (!is_short) point.at[across] = evaluator.outside().add(point.at[across], kRowsTogether);
    Evaluator(frame_, evaluator.b)
        .anticipate(tile_, point, is_short ? Evaluator::Trip::Next : Evaluator::Trip::This);
  }

  Value* accumulate(Evaluator& evaluator, const Point& point, Value* so_far) const {
    Value* next = evaluator.evaluate(tile_, point);
    const Op* product = next->defined_by(OpKind::Mul);
    if (product && op_->attributes.flag("fma"))
      return evaluator.b.apply(OpKind::Fma, {product->operand(0), product->operand(1), so_far});
    // In this order, a maximum tests for NaN without waiting for the step before.
    return evaluator.b.apply(combine_, {next, so_far});
  }

  // The next rows, if any, follow along the dimension `across`.
  Values fold(Builder& b, const std::vector<Row>& rows, int across) const {
    const auto step = [&](Evaluator& evaluator, const Point& point, Value* so_far) {
      if (across >= 0) anticipate(evaluator, point, across);
      return accumulate(evaluator, point, so_far);
    };
    return fold_rows(frame_, b, rows, tile_->dtype(), combine_, step);
  }

  // A group that reaches past the last row folds that one again.
  void fold_each_row(Builder& b) const {
    const Type& type = tile_->type;
    int across = dim_ == 0 ? 1 : 0;
    for (int dim = 0; dim < type.rank(); ++dim) {
      if (dim != dim_ && type.size(dim) >= type.size(across)) across = dim;
    }
    const bool has_room =
        std::min(type.size(across), frame_.width_for(type.size(dim_))) >= kRowsTogether;
    const int64_t together = has_room ? kRowsTogether : 1;
    Values groups = extents_;
    groups[across] = quotient(b, b.add(extents_[across], together - 1), together);
    for_each_row(b, groups, dim_, [&](Builder& inside, const Values& group) {
      std::vector<Row> rows(together, row_at(group));
      for (int64_t i = 0; i < together; ++i) {
        rows[i].at[across] = inside.min(inside.add(inside.mul(group[across], together), i),
                                        inside.add(extents_[across], -1));
      }
      const Values totals = fold(inside, rows, has_room ? across : -1);
      for (int64_t i = 0; i < together; ++i)
        Evaluator(frame_, inside).store(out_, {without(rows[i].at, dim_)}, totals[i]);
    });
  }

  // The vectors run across the folded dimension, so whole rows are folded into the result.
  void fold_whole_rows(Builder& b, int along) const {
    const DType dtype = tile_->dtype();
    Value* identity = b.constant(identity_of(combine_, dtype), Type::scalar(dtype));
    for_each_point(frame_, b, out_.shape, without(extents_, dim_), kept(along),
                   [&](Evaluator& evaluator, const Point& point, Value*) {
                     evaluator.store(out_, point, identity);
                   });
    Values others = extents_;
    others[dim_] = index(b, 1);
    for_each_row(b, others, along, [&](Builder& inside, const Values& at) {
      const auto fold_range = [&](Value* begin, Value* end, int64_t together) {
        repeat(inside, begin, end, together, [&](Builder& group, Value* first) {
          fold_into_result(group, {at, along, tile_->type.size(along), extents_[along]}, first,
                           together);
        });
      };
      Value* grouped = round_down(inside, extents_[dim_], kRowsTogether);
      fold_range(index(inside, 0), grouped, kRowsTogether);
      fold_range(grouped, extents_[dim_], 1);
    });
  }

  void fold_into_result(Builder& b, const Row& row, Value* first, int64_t count) const {
    sweep(frame_, b, row, [&](Evaluator& evaluator, Point point, Value*) {
      const Point place{without(point.at, dim_), kept(row.dim), point.width};
      // The group is folded first, so that a long sum rounds its large total less often.
      Value* group = nullptr;
      for (int64_t i = 0; i < count; ++i) {
        point.at[dim_] = evaluator.outside().add(first, i);
        anticipate(evaluator, point, dim_);
        group = group ? accumulate(evaluator, point, group) : evaluator.evaluate(tile_, point);
      }
      evaluator.store(out_, place,
                      evaluator.b.apply(combine_, {group, evaluator.load(out_, place)}));
    });
  }

  const Frame& frame_;
  const Op* op_;
  const View& out_;
  const Value* tile_;
  OpKind combine_;
  int dim_;
  Values extents_;
};

}  // namespace

Value* lower_reduce(const Frame& frame, Builder& b, const Op* op, const View& out) {
  return ReduceLowering(frame, b, op, out).lower(b);
}

}  // namespace tile::cpu
