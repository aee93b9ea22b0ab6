#include "codegen/gradient/reverse/retile.h"

#include "codegen/analysis/accumulation.h"
#include "codegen/analysis/axes.h"
#include "codegen/analysis/dependence.h"
#include "codegen/analysis/overlap.h"
#include "codegen/ir/formula.h"

namespace tile::gradient {
namespace {

using enum OpKind;

// Follows the *parts*: what a trip has folded from its own lanes, and what the loop carries.
class LaneIndependence {
 public:
  explicit LaneIndependence(ForOp loop) : loop_(loop), axis_(axis_of(loop.op)) {}

  bool holds() {
    const auto found = accumulators_of(loop_);
    if (!found) return false;
    for (size_t i = 0; i < found->size(); ++i) {
      const Accumulator& each = (*found)[i];
      const bool is_peak = !each.rises.empty();
      if (has_axis(loop_.carried(i)) || each.best || (is_peak ? !is_frozen() : each.combine != Add))
        return false;
      if (!is_peak) sums_.insert(loop_.carried(i));
      for (const auto& rise : each.rises) rises_.push_back(rise.op);
    }
    return holds_in(loop_.op->body()) &&
           std::ranges::all_of(ascending(std::ssize(*found)), [&](int64_t i) {
             return is_sum(loop_.yielded(i)) == is_sum(loop_.carried(i));
           });
  }

 private:
  bool is_frozen() const {
    const auto is_marked = [](const Op* op) { return op->attributes.flag("frozen"); };
    return is_marked(loop_.op) || std::ranges::any_of(loops_around(loop_.op), is_marked);
  }
  bool has_axis(const Value* x) const { return dim_with(x->type, axis_) >= 0; }
  bool is_sum(const Value* x) const { return sums_.contains(x); }
  bool is_sum_or_zero(const Value* x) const { return is_sum(x) || constant_number(x) == 0.0; }
  bool is_along(const Op* op) const {
    return op->operand(0)->type.shape.at(op->attributes.integer("dim")).axis == axis_;
  }

  bool holds_in(const Block& block) {
    return std::ranges::all_of(block.ops, [&](const auto& op) { return allows(op.get()); });
  }

  bool allows(Op* op) {
    if (op->is(Assert, Print) || contains(rises_, op)) return true;
    const auto is_extreme = [&](const Value* x) { return extremes_.contains(x); };
    if (std::ranges::any_of(op->operands, is_extreme)) {
      if (!op->results.empty()) extremes_.insert(op->result());
      return is_elementwise(op->kind) || op->is(Arrange);
    }
    if (op->is(Yield)) return true;
    if (op->is(For, If)) return allows_control(op);
    if (!keeps_lanes(op)) return false;
    const auto sums =
        std::ranges::count_if(all_operands(op), [&](const Value* x) { return is_sum(x); });
    if (has_trait(op->kind, kWrites)) {
      const bool adds = op->is(Atomic) && op->attributes.text("combine") == "add";
      return is_sum(op->operand(1)) ? adds && sums == 1 : sums == 0 && has_axis(op->operand(1));
    }
    const bool folds = (op->is(Reduce) && is_along(op)) ||
                       (op->is(Dot) && op->operand(0)->type.shape.back().axis == axis_);
    if (sums == 0 && !folds) return true;
    if (op->is(Reduce) && combine_of(op) != Add) {
      extremes_.insert(op->result());
      return sums == 0 && combine_of(op) == Max;
    }
    sums_.insert(op->result());
    return is_linear(op, sums, folds);
  }

  bool is_linear(const Op* op, int64_t sums, bool folds) const {
    const auto is_term = [&](size_t i) { return is_sum_or_zero(op->operand(i)); };
    switch (op->kind) {
      case Add:
      case Sub: return is_term(0) && is_term(1);
      case Mul: return sums == 1;
      case Div: return !is_sum(op->operand(1)) && is_float(op->result()->dtype());
      case Select: return is_term(1) && is_term(2);
      case Cast: return is_float(op->result()->dtype()) && is_float(op->operand(0)->dtype());
      case Mask: return fill_of(op).bits == 0 && sums == 1 && is_sum(op->operand(0));
      case Neg:
      case Arrange: return true;
      case Reduce: return folds != (sums == 1);
      case Dot:
        return is_term(2) &&
               int{folds} + int{is_sum(op->operand(0))} + int{is_sum(op->operand(1))} == 1;
      default: return false;
    }
  }

  bool allows_control(Op* op) {
    const size_t deciding = op->is(For) ? ForOp::kBounds : 1;
    for (size_t i = 0; i < op->operands.size(); ++i) {
      if (!is_sum(op->operand(i))) continue;
      if (i < deciding) return false;
      sums_.insert(ForOp{op}.carried(i - deciding));
    }
    if (!std::ranges::all_of(op->blocks, [&](const auto& block) { return holds_in(*block); }))
      return false;
    return std::ranges::all_of(op->result_values(), [&](const Value* result) {
      const Value* other =
          op->is(For) ? ForOp{op}.carried(result->index()) : yielded_for(result, 1);
      if (is_sum(other)) sums_.insert(result);
      return is_sum(other) == is_sum(yielded_for(result));
    });
  }

  bool keeps_lanes(const Op* op) const {
    if (op->is(AssociativeScan, Fold, Sort)) return !is_along(op);
    if (!op->is(Pick)) return true;
    const int64_t from = dim_with(op->operand(0)->type, axis_);
    return dim_with(op->result()->type, axis_) == (from < 0 ? -1 : kept_dims(op)[from]) &&
           (from < 0 || has_axis(op->result()));
  }

  ForOp loop_;
  int64_t axis_;
  ValueSet sums_;
  ValueSet extremes_;
  Ops rises_;
};

// Has a loop step through parts of its tiles.
class Subtiles {
 public:
  Subtiles(Kernel& kernel, ForOp loop)
      : loop_(loop), axis_(axis_of(loop.op)), uses_(loop.op->body()) {
    const Ops ops = find_all(loop.op->body(), [](const Op*) { return true; });
    counts_ =
        filtered(mapped(ops, [](Op* op) { return op->results.empty() ? nullptr : op->result(); }),
                 [&](Value* x) { return x && is_live_lanes(x, loop); });
    Value* old_step = loop.step();
    loop.op->operands[2] = kernel.top().value(BlockSize, {}, old_step->type, {{"axis", axis_}});
    Block& body = (is_grid_loop(loop.op) ? grid_loops(kernel.function).back() : loop.op)->body();
    Builder b = Builder::at_start(body, loop.op->location);
    Value* whole = b.value(FloorDiv, {b.sub(loop.index(), loop.begin()), old_step}, old_step->type);
    outer_ = b.add(loop.begin(), b.mul(whole, old_step));
    offset_ = b.sub(loop.index(), outer_);
    count_ = live_lanes(b, loop);
    for (Op* op : uses_.of(loop.index())) std::ranges::replace(op->operands, loop.index(), outer_);
    for (Op* op : ops) move(op);
  }

  // The begin of the forward pass's tile.
  const Value* outer() const { return outer_; }

 private:
  void move(Op* op) {
    Builder b = Builder::before(op);
    if (op->is(Iota) && dim_with(op->result()->type, axis_) == 0) move_users(op->result());
    if (op->is(Mask) && op->result()->type.shape[op->attributes.integer("dim")].axis == axis_)
      op->operands[1] = shortened(b, op->operand(1));
    if (!is_box_access(op)) return;
    const BoxAccess box{op};
    const int64_t dim = dim_with(box.value()->type, axis_);
    if (dim < 0) return;
    box.count(dim) = shortened(b, box.count(dim));
    if (box.dims()[dim] >= 0)
      box.origin(box.dims()[dim]) = advanced(b, box.origin(box.dims()[dim]));
  }

  void move_users(Value* lanes) {
    for (Op* user : uses_.of(lanes)) {
      Builder b = Builder::before(user);
      const size_t other = user->operand(0) == lanes ? 1 : 0;
      const bool has_scalar = user->is(Add, Lt) && user->operand(other)->type.is_scalar();
      if (user->is(Arrange, Cast) && is_int(user->result()->dtype())) {
        move_users(user->result());
      } else if (has_scalar && user->is(Add)) {
        user->operands[other] = advanced(b, user->operand(other));
      } else if (has_scalar && other == 1 && contains(counts_, user->operand(1))) {
        user->operands[1] = shortened(b, user->operand(1));
      } else {
        const int64_t own = user->is(Pick) ? 1 + dim_with(user->operand(0)->type, axis_) : -1;
        for (int64_t i = 0; i < std::ssize(user->operands); ++i) {
          if (user->operand(i) == lanes && (i != own || i == 0))
            user->operands[i] = b.add(lanes, b.cast(offset_, lanes->dtype()));
        }
      }
    }
  }

  // With the loop's index in the place of the tile's begin; null if that is no term of it.
  Value* with_index(Builder& b, Value* x) const {
    if (x == outer_) return loop_.index();
    const Op* op = x->op;
    if (!op || !op->is(Add, Sub, Cast) || !is_made_in(x, loop_.op) ||
        !is_int(op->operand(0)->dtype()))
      return nullptr;
    for (size_t i = 0; i < (op->is(Add) ? 2 : 1); ++i) {
      Values operands = op->operands;
      operands[i] = with_index(b, operands[i]);
      if (operands[i])
        return op->is(Cast) ? b.cast(operands[0], x->dtype()) : b.apply(op->kind, operands);
    }
    return nullptr;
  }

  Value* advanced(Builder& b, Value* origin) const {
    Value* direct = with_index(b, origin);
    return direct ? direct : b.add(origin, b.cast(offset_, origin->dtype()));
  }

  Value* shortened(Builder& b, Value* count) const {
    Value* own = b.cast(count_, count->dtype());
    return contains(counts_, count) ? own
                                    : b.min(b.sub(count, b.cast(offset_, count->dtype())), own);
  }

  ForOp loop_;
  int64_t axis_;
  Uses uses_;
  Values counts_;
  Value* outer_ = nullptr;
  Value* offset_ = nullptr;
  Value* count_ = nullptr;
};

// The axes that only stand for the trips of their loops.
std::vector<bool> find_loop_axes(const Function& function) {
  std::vector<bool> found(function.axes.size(), true);
  const std::vector<int> groups = axis_groups(function);
  for (size_t axis = 0; axis < found.size(); ++axis) {
    if (std::ranges::count(groups, groups[axis]) > 1) found[axis] = false;
  }
  for_each_value(*function.body, [&](const Value* value) {
    const Op* definer = definer_of(value);
    for (const Dim dim : value->type.shape) {
      if (!dim.is_axis()) continue;
      if (std::ranges::count(value->type.shape, dim) > 1 ||
          !contains(loops_around(definer), dim.axis, axis_of))
        found[dim.axis] = false;
    }
  });
  return found;
}

void fix_block_sizes(Kernel& kernel) {
  for (Op* op : find_all(*kernel.function.body, BlockSize)) {
    const int64_t size = kernel.block_sizes[op->attributes.integer("axis")];
    replace_op(op, {Builder::before(op).integer(size, op->result()->dtype())});
  }
  for (int64_t axis = 0; axis < std::ssize(kernel.function.axes); ++axis) kernel.pin(axis);
}

}  // namespace

void retile(Kernel& kernel, const OpTest& is_ordered) {
  Function& function = kernel.function;
  fix_block_sizes(kernel);
  const std::vector<bool> is_loop_axis = find_loop_axes(function);
  for (int64_t axis = 0; axis < std::ssize(function.axes); ++axis) {
    const Ops loops =
        find_all(*function.body, [&](const Op* op) { return op->is(For) && axis_of(op) == axis; });
    const auto allows = [&](Op* loop) {
      return constant_int(ForOp{loop}.step()) == kernel.block_sizes[axis] && !is_ordered(loop) &&
             LaneIndependence({loop}).holds();
    };
    if (loops.empty() || !is_loop_axis[axis] || !std::ranges::all_of(loops, allows)) continue;
    const auto outers = mapped(loops, [&](Op* loop) { return Subtiles(kernel, {loop}).outer(); });
    remove_dead_code(*function.body);
    bool reads_tiles = false;
    for_each_value(*function.body, [&](const Value* x) { reads_tiles |= contains(outers, x); });
    Attributes& facts = function.axes[axis].attributes;
    facts.erase("size");
    facts.set("slot", 0);
    if (!reads_tiles) continue;
    facts.set("divides", kernel.block_sizes[axis]);
    facts.set("max", power_of_two_in(kernel.block_sizes[axis]));
    facts.set("power_of_two", 1);
  }
}

bool tiles_freely(const Function& function, const Op* loop) {
  if (axis_of(loop) < 0) return false;
  const Attributes& facts = function.axes[axis_of(loop)].attributes;
  return facts.has("slot") && !facts.has("divides");
}

}  // namespace tile::gradient
