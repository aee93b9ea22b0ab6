// The least lanes so far are a heap with the greatest of them on top. Whole vectors of the row are
// compared with that one, and most have no lane that gets in. At the end the heap is emptied into
// the result, from its last lane down.
#include "codegen/cpu/lower/loops.h"
#include "codegen/ir/lane_moves.h"

namespace tile::cpu {
namespace {

// Of a place in the heap. They are read side by side, and each level waits for the one above.
constexpr int64_t kChildren = 4;

// Ranks in memory: an array for each of their tiles.
class Ranks {
 public:
  Ranks(Builder& b, const Values& like, int64_t size)
      : arrays_(mapped(like, [&](const Value* tile) { return array(b, tile->dtype(), size); })) {}

  Values at(Builder& b, Value* place) const {
    return mapped(arrays_, [&](Value* memory) { return read(b, memory, place, {}); });
  }
  void set(Builder& b, Value* place, const Values& rank) const {
    for (size_t i = 0; i < rank.size(); ++i) write(b, arrays_[i], place, rank[i]);
  }
  // To a rank that no other precedes.
  void clear(Builder& b, Value* place) const {
    set(b, place, mapped(arrays_, [&](const Value* memory) {
          return b.constant(identity_of(OpKind::Max, memory->dtype()),
                            Type::scalar(memory->dtype()));
        }));
  }

 private:
  Values arrays_;
};

class Selection {
 public:
  Selection(Frame& frame, Builder& b, LeastOp least)
      : frame_(frame),
        least_(least),
        dim_(static_cast<int>(least.dim())),
        count_(least.op->result()->type.size(dim_)),
        length_(least.ranks()[0]->type.size(dim_)),
        // Cleared places stand for the children that are missing.
        heap_(b, least.ranks(), count_ + kChildren),
        vector_(b, least.ranks(), frame.width_for(length_)) {}

  void lower(Builder& b) const {
    repeat(b, index(b, count_), index(b, count_ + kChildren), 1,
           [&](Builder& inside, Value* place) { heap_.clear(inside, place); });
    const Values extents =
        mapped(least_.op->result()->type.shape, [&](const Dim& dim) { return index(b, dim.size); });
    for_each_row(b, extents, dim_, [&](Builder& row, const Values& at) {
      for_each_place(row, at, &Selection::fill);
      sweep(frame_, row, {at, dim_, length_, index(row, length_)},
            std::bind_front(&Selection::offer, this));
      for_each_place(row, at, &Selection::drain);
    });
  }

 private:
  using Step = void (Selection::*)(Builder&, Value* trip, const Point&) const;

  // From the last lane of the result to the first.
  void for_each_place(Builder& b, const Values& at, Step step) const {
    repeat(b, index(b, 0), index(b, count_), 1, [&](Builder& inside, Value* trip) {
      Point point{at};
      point.at[dim_] = inside.sub(index(inside, count_ - 1), trip);
      (this->*step)(inside, trip, point);
    });
  }

  // Falling ranks are a heap.
  void fill(Builder& b, Value* trip, const Point& point) const {
    Evaluator evaluator(frame_, b);
    heap_.set(b, trip,
              mapped(least_.best(), [&](Value* x) { return evaluator.evaluate(x, point); }));
  }

  void drain(Builder& b, Value* /*trip*/, const Point& point) const {
    const Values greatest = top(b);
    for (size_t i = 0; i < greatest.size(); ++i)
      Evaluator(frame_, b).store(frame_.view(least_.op->result(i)), point, greatest[i]);
    const Values leaf = heap_.at(b, point.at[dim_]);
    heap_.clear(b, point.at[dim_]);
    replace_top(b, leaf);
  }

  void offer(Evaluator& evaluator, const Point& point, Value* active) const {
    Builder& b = evaluator.b;
    const Values ranks = mapped(least_.ranks(), [&](Value* tile) {
      return spread(b, evaluator.evaluate(tile, point), point.shape());
    });
    Value* enters = b.both(precedes(b, ranks, top(b)).value, active);
    b.when(fold_lanes(b, OpKind::Or, {enters})[0], [&](Builder& some) {
      vector_.set(some, index(some, 0), ranks);
      Value* lanes =
          some.apply(OpKind::Min, some.sub(index(some, length_), point.at[dim_]), point.width);
      repeat(some, index(some, 0), lanes, 1, [&](Builder& each, Value* lane) {
        const Values rank = vector_.at(each, lane);
        each.when(precedes(each, rank, top(each)).value,
                  [&](Builder& inside) { replace_top(inside, rank); });
      });
    });
  }

  Values top(Builder& b) const { return heap_.at(b, index(b, 0)); }

  // The greatest rank in so many places, followed by its place.
  Values greatest_of(Expr first, int64_t places) const {
    Builder& b = *first.builder;
    if (places == 1) {
      Values found = heap_.at(b, first.value);
      found.push_back(first.value);
      return found;
    }
    const Values left = greatest_of(first, places / 2);
    const Values right = greatest_of(first + places / 2, places / 2);
    return chosen(precedes(b, {left.begin(), left.end() - 1}, right), right, left);
  }

  // The rank sinks, and the greatest child rises into each place that it leaves.
  void replace_top(Builder& b, const Values& rank) const {
    const auto sink = [&](Builder& inside, Value*, const Values& carried) {
      const Expr first = min(Expr{&inside, carried[1]} * kChildren + 1, count_);
      Values child = greatest_of(first, kChildren);
      Value* place = child.back();
      child.pop_back();
      const Expr sinks = precedes(inside, rank, child);
      heap_.set(inside, carried[1], chosen(sinks, child, rank));
      return Values{sinks.value, place};
    };
    b.loop(index(b, 0), index(b, count_), index(b, 1), {b.boolean(true), index(b, 0)}, sink)
        ->attributes.set("while", int64_t{1});
  }

  Frame& frame_;
  LeastOp least_;
  int dim_;
  int64_t count_;
  int64_t length_;
  Ranks heap_;
  Ranks vector_;
};

}  // namespace

void lower_least(Frame& frame, Builder& b, const Op* op) { Selection(frame, b, {op}).lower(b); }

}  // namespace tile::cpu
