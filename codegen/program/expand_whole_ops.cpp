// In each step of a scan or a fold, every lane meets one at a distance that is a power of
// two. So a `cumsum` of %x along its one axis becomes
//
//   %sums = for 0, %doublings, 1, %x { ^(%step, %own)
//     %from = iota - (1 << %step)
//     yield select(%from >= 0, pick(%own, %from) + %own, %own)
//   }
//
// The loop says that it is a scan, for the targets that have a quicker way once sizes are known.
#include "codegen/ir/lane_moves.h"
#include "codegen/ir/pointwise.h"
#include "codegen/ir/rewrite.h"
#include "codegen/program/expand_sort.h"
#include "codegen/program/passes.h"

namespace tile {
namespace {

// The user's name for a value goes to what replaces it.
void stand_in(ValueMap& map, const Value* old, Value* replacement) {
  if (!old->name.empty()) replacement->name = old->name;
  map.set(old, replacement);
}

// The loops of one op. Each method gives the op's results.
class Loops {
 public:
  Loops(const Function& function, Op* op)
      : op_(op),
        tiles_(op->operands.begin(), op->operands.begin() + std::ssize(op->results)),
        count_(op->operand(tiles_.size())),
        shape_(op->result()->type.shape),
        dim_(op->attributes.integer("dim")),
        before_grid_(Builder::before(function.body->ancestor_of(op))) {
    before_grid_.location = op->location;
    zero_ = integer(0);
    one_ = integer(1);
    doublings_ = doublings(function.axes.at(shape_[dim_].axis));
  }

  Values scan() {
    const bool reverse = op_->attributes.flag("reverse");
    // Where padding lies among the live lanes, a flag says whether a lane holds anything yet.
    const bool has_gaps = op_->operands.back() != count_;
    if (has_gaps) tiles_.push_back(op_->operands.back());
    Values results = for_each_doubling([&](Expr step, Values own) {
      Builder* b = step.builder;
      const Expr here = coordinate(*b);
      const Expr from = reverse ? here + (1 << step) : here - (1 << step);
      const Expr exists = reverse ? from < Expr{b, count_} : from >= 0;
      Values other = moved(own, from);
      if (!has_gaps) return chosen(exists, combined(*b, other, own), own);
      const Expr has_own{b, own.back()};
      const Expr has_other = exists & Expr{b, other.back()};
      own.pop_back();
      other.pop_back();
      Values next = chosen(has_other, chosen(has_own, combined(*b, other, own), other), own);
      next.push_back((has_own | has_other).value);
      return next;
    });
    if (has_gaps) return results;
    Attributes& facts = results[0]->op->attributes;
    facts.set("reverse", int64_t{reverse});
    facts.set("dim", dim_);
    if (op_->attributes.has("combine")) facts.set("scan", op_->attributes.text("combine"));
    return results;
  }

  Values fold() {
    Values results = for_each_doubling([&](Expr step, const Values& own) {
      const Expr from = coordinate(*step.builder) + (1 << step);
      const Values both = combined(*step.builder, own, moved(own, from));
      return chosen(from < Expr{step.builder, count_}, both, own);
    });
    results[0]->op->attributes.set("dim", dim_);
    return results;
  }

 private:
  using Step = std::function<Values(Expr number, const Values& carried)>;

  Value* integer(int64_t number) { return before_grid_.integer(number, count_->dtype()); }

  // How often 1 must double to reach the block size. It is a constant once the config is bound.
  Value* doublings(const Axis& axis) {
    Builder& b = before_grid_;
    Value* size = axis.attributes.has("size") ? integer(axis.attributes.integer("size"))
                                              : b.value(OpKind::BlockSize, {}, count_->type,
                                                        {{"axis", int64_t{shape_[dim_].axis}}});
    Value* total = zero_;
    for (int64_t lanes = 1; lanes < kPaddingBit; lanes *= 2) {
      total = b.add(total, b.cast(b.less(integer(lanes), size), size->dtype()));
    }
    return total;
  }

  Values for_each_doubling(const Step& step) {
    const auto body = [&](Builder& inside, Value* number, const Values& carried) {
      return step({&inside, number}, carried);
    };
    return Builder::before(op_).loop(zero_, doublings_, one_, tiles_, body)->result_values();
  }

  Expr coordinate(Builder& b) const { return {&b, lane_indices(b, shape_, dim_, count_->dtype())}; }

  // Each lane takes the one at `index`.
  Values moved(const Values& tiles, Expr index) const {
    return mapped(tiles, [&](Value* tile) {
      return pick_along(*index.builder, tile, dim_, index.value, shape_);
    });
  }

  Values combined(Builder& b, const Values& left, const Values& right) const {
    ValueMap map;
    for (size_t i = 0; i < left.size(); ++i) {
      stand_in(map, op_->body().argument(i), left[i]);
      stand_in(map, op_->body().argument(left.size() + i), right[i]);
    }
    return clone_ops(b, op_->body(), map);
  }

  Op* op_;
  Values tiles_;
  Value* count_;
  Shape shape_;
  int64_t dim_;
  Builder before_grid_;
  Value* zero_ = nullptr;
  Value* one_ = nullptr;
  Value* doublings_ = nullptr;
};

Values expand(const Function& function, Op* op) {
  switch (op->kind) {
    case OpKind::AssociativeScan: return Loops(function, op).scan();
    case OpKind::Fold: return Loops(function, op).fold();
    case OpKind::Sort: return expand_sort(op);
    default: Builder b = Builder::before(op); return {function_of(*op).expand(b, op->operands)};
  }
}

// One walk replaces every use, since an unrolled loop may hold thousands of whole ops.
void expand_block(const Function& function, const Block& block, ValueMap& expanded) {
  for (Op* op : block.snapshot()) {
    op->operands = expanded(op->operands);
    for (const auto& inner : op->blocks) expand_block(function, *inner, expanded);
    // These only concern gradients, and would keep equal ops apart.
    op->attributes.erase("ties");
    op->attributes.erase("frozen");
    if (!has_trait(op->kind, kWhole)) continue;
    const Values results = expand(function, op);
    for (size_t i = 0; i < op->results.size(); ++i) stand_in(expanded, op->result(i), results[i]);
    op->erase();
  }
}

}  // namespace

void expand_whole_ops(Program& program) {
  for (const Function& kernel : program.kernels) {
    ValueMap expanded;
    expand_block(kernel, *kernel.body, expanded);
    remove_dead_code(*kernel.body);
  }
}

}  // namespace tile
