// Split-K and split-KV. With 8 parts,
//
//   grid i { acc = for k in 0, n[i] { acc + a[i, k] @ b[k] };  store(f(acc)) }
//
// becomes two launches:
//
//   grid i, p { workspace[i, p] = for k in the p-th eighth of 0, n[i] { acc + a[i, k] @ b[k] } }
//   grid i { acc = sum(workspace[i, :]);  store(f(acc)) }
//
// No block waits for another, and parts are combined in a fixed order. A short loop leaves its last
// parts with no trips; they write nothing. So that the second kernel is not left to a few programs,
// it walks its tiles in chunks, which `join_loops` then spreads over the device.
#include "codegen/passes/share_loops/split_over_workspace.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "codegen/analysis/accumulation.h"
#include "codegen/analysis/axes.h"
#include "codegen/analysis/dependence.h"
#include "codegen/analysis/sharing.h"
#include "codegen/config/grid_order.h"
#include "codegen/ir/access.h"
#include "codegen/ir/formula.h"
#include "codegen/passes/roll_rows/row_axis.h"
#include "codegen/passes/share_loops/parts.h"

namespace tile {
namespace {

using enum OpKind;

// Of all parts together, what one program of the second kernel loads at once.
constexpr int64_t kCombinedElements = 8192;
constexpr int64_t kLeastRun = 32;  // Along the contiguous dimension.

double greatest_finite(DType dtype) {
  return dtype == DType::F64 ? std::numeric_limits<double>::max()
                             : std::numeric_limits<float>::max();
}

void replace_with_zeros(Op* op) {
  Builder builder = Builder::before(op);
  replace_op(op, mapped(op->result_values(),
                        [&](const Value* result) { return builder.constant({}, result->type); }));
}

class Splitter {
 public:
  Splitter(Function& function, int64_t parts, const Config& config)
      : function_(function),
        grid_(grid_of(function)),
        loop_{accumulating_loop(function)},
        accumulators_(*accumulators_of(loop_)),
        parts_(parts),
        sizes_(block_sizes_of(function, config)),
        parts_axis_(static_cast<int>(function.axes.size())),
        before_(Builder::before(loop_.op)) {
    fold_early();
    const std::vector<Op*> ops = find_all(grid_->body(), [](Op*) { return true; });
    head_.assign(ops.begin(), std::ranges::find(ops, loop_.op));
    tail_.assign(std::ranges::find(ops, std::next(last_->position)->get()), ops.end());
  }

  SplitKernel run() {
    SplitKernel split;
    live_parts_ = min(max(Expr(&before_, trip_count(before_, loop_)), 1), parts_).to(DType::I32);
    Expr program(&before_, before_.integer(0, DType::I64));
    for (size_t dim = 0; dim < grid_->operands.size(); ++dim) {
      program = program * Expr(&before_, grid_->operand(dim)) +
                Expr(&before_, grid_->body().argument(dim));
    }
    first_slot_ = program * parts_;
    for (const Value* result : results_) split.workspaces.push_back(add_workspace(result));
    function_.axes.push_back({unused_axis_name(), {{"size", parts_}}});
    combine_parts();

    split.rest = clone(function_);
    const std::vector<Op*> loops = find_all(*function_.body, For);
    replace_with_zeros(
        find_all(*split.rest.body, For).at(std::ranges::find(loops, loop_.op) - loops.begin()));
    remove_dead_code(*split.rest.body);
    walk_in_chunks(split.rest);

    leave_one_part();
    return split;
  }

 private:
  // Where the parts of one carried value go.
  struct Slots {
    Value* tensor;
    Values counts;
  };

  int64_t size_of(const Dim& dim) const { return dim.is_axis() ? sizes_[dim.axis] : dim.size; }

  int64_t elements_of(const Shape& shape) const {
    int64_t product = 1;
    for (const Dim& dim : shape) product *= size_of(dim);
    return product;
  }

  // Lanes that are only folded afterwards are folded by each part, which leaves less to store.
  void fold_early() {
    const Uses uses(grid_->body());
    last_ = loop_.op;
    for (Value* result : loop_.op->result_values()) {
      Op* user = uses.only(result);
      const size_t i = results_.size();
      const bool is_plain =
          !accumulators_[i].peak && !contains(accumulators_, i, &Accumulator::peak);
      if (is_plain && user && user->is(Reduce) && combine_of(user) == accumulators_[i].combine) {
        user->move_before(std::next(last_->position)->get());
        last_ = user;
        result = user->result();
      }
      results_.push_back(result);
    }
  }

  std::string unused_axis_name() const {
    std::string name = "parts";
    while (contains(function_.axes, name, &Axis::name)) name += "_";
    return name;
  }

  Workspace add_workspace(const Value* result) {
    Builder top = Builder::before(grid_);
    int64_t alias = 0;
    for (const Op* param : function_.params()) {
      alias = std::max(alias, param->attributes.integer("alias", 0) + 1);
    }
    const Type& type = result->type;
    Value* pointer =
        top.value(Param, {}, Type::pointer(type.dtype), {{"alias", alias}, {"align", 16}});
    pointer->name = result->name + "_parts";
    Expr slots(&top, top.integer(parts_, DType::I64));
    for (Value* count : grid_->operands) slots = slots * Expr(&top, count);
    Values operands{pointer, slots.value};
    for (const Dim& dim : type.shape) operands.push_back(top.integer(size_of(dim), DType::I64));
    for (auto rest = type.shape.begin();; ++rest) {
      operands.push_back(top.integer(elements_of({rest, type.shape.end()}), DType::I64));
      if (rest == type.shape.end()) break;
    }
    slots_.push_back({top.value(Tensor, operands, Type::tensor(type.dtype), {{"wide", 1}}),
                      mapped(type.shape, [&](const Dim& dim) { return lanes_seen(dim); })});
    return {type.dtype, elements_of(type.shape)};
  }

  // The leading lanes that matter after the loop: those that are stored, if nothing else shows any.
  Value* lanes_seen(const Dim& dim) {
    Value* all = before_.integer(size_of(dim));
    if (size_of(dim) == 1 || !dim.is_axis()) return all;
    const RowAxis axis(function_, dim.axis);
    const auto is_row = [&](const Value* value) { return axis.is_row(value); };
    Value* stored = nullptr;
    for (Op* op : tail_) {
      if (std::ranges::none_of(op->operands, is_row)) continue;
      if (op->is(Store)) {
        Value* count = BoxAccess{op}.count(axis.dim_of(op->operand(1)));
        if (stored && stored != count) return all;
        stored = count;
      } else if (!(is_elementwise(op->kind) || op->is(Arrange, Mask, Reduce, Load)) ||
                 !is_row(op->result())) {
        return all;
      }
    }
    const bool is_known =
        stored && contains(head_, stored->op) && stored->block()->ancestor_of(loop_.op);
    return is_known ? stored : all;
  }

  Values place_of(Builder& builder, size_t i, Value* slot) const {
    Values origins(1 + slots_[i].counts.size(), builder.integer(0));
    origins[0] = slot;
    return origins;
  }

  Expr rate_of(Builder& builder, const Rate& rate, DType dtype) const {
    Expr product(&builder, builder.real(rate.number, dtype));
    for (Value* factor : rate.factors) {
      product = product * Expr(&builder, hoisted(builder, factor, loop_.op)).to(dtype);
    }
    return product;
  }

  // The least that a maximum is taken for, which stays finite whatever the loop multiplies it by.
  Expr floor_of(Builder& builder, size_t peak) const {
    const DType dtype = loop_.carried(peak)->dtype();
    Expr most(&builder, builder.real(1, dtype));
    for (const Rate& multiple : accumulators_[peak].multiples) {
      const Expr rate = abs(rate_of(builder, multiple, dtype));
      most = max(most, select(rate > 1, rate * 2, 1));
    }
    return Expr(-greatest_finite(dtype)) / most;
  }

  // ---- The second kernel ----

  void combine_parts() {
    Builder after = Builder::after(last_);
    Values parts;
    for (size_t i = 0; i < slots_.size(); ++i) parts.push_back(load_parts(after, i));
    Values totals(parts.size());
    for (const bool is_relative : {false, true}) {
      for (size_t i = 0; i < parts.size(); ++i) {
        const Accumulator& accumulator = accumulators_[i];
        if (accumulator.peak.has_value() != is_relative) continue;
        Value* terms = parts[i];
        if (const auto peak = accumulator.peak) {
          terms = after.mul(terms, weights(after, i, parts[*peak], totals[*peak], terms->type));
        }
        const Scalar neutral = identity_of(accumulator.combine, terms->dtype());
        terms = after.value(Mask, {terms, live_parts_.value}, terms->type,
                            {{"dim", 0}, {"fill", to_attribute(neutral, terms->dtype())}});
        totals[i] = after.reduce(terms, 0, accumulator.combine);
        totals[i]->name = results_[i]->name;
        replace_uses(results_[i], totals[i]);
      }
    }
  }

  Value* load_parts(Builder& builder, size_t i) const {
    Type type = results_[i]->type;
    type.shape.insert(type.shape.begin(), Dim::of_axis(parts_axis_));
    Values operands = place_of(builder, i, first_slot_.value);
    operands.insert(operands.begin(), slots_[i].tensor);
    operands.push_back(live_parts_.value);
    operands.insert(operands.end(), slots_[i].counts.begin(), slots_[i].counts.end());
    return builder.value(Load, operands, type, {{"dims", ascending(type.rank())}});
  }

  // What moves each part of a sum from its own maximum to the greatest.
  Value* weights(Builder& builder, size_t sum, Value* peaks, Value* peak, const Type& type) const {
    const Accumulator& accumulator = accumulators_[sum];
    const DType dtype = peak->dtype();
    const Expr floor = floor_of(builder, *accumulator.peak);
    const auto finite = [&](Value* tile) {
      return min(max(Expr(&builder, tile), floor), greatest_finite(dtype));
    };
    Ints dims = ascending(peak->type.rank());
    dims.insert(dims.begin(), -1);
    const Expr below = finite(peaks) - finite(builder.arrange(peak, dims, peaks->type.shape));
    const Expr weight = (below * rate_of(builder, accumulator.rate, dtype)).apply(Exp2);
    dims = {0};
    for (const int64_t dim : accumulator.peak_dims) dims.push_back(dim < 0 ? -1 : dim + 1);
    return builder.arrange(weight.to(type.dtype).value, dims, type.shape);
  }

  void walk_in_chunks(Function& rest) const {
    const Shape& shape = std::ranges::max(results_, {}, [&](const Value* result) {
                           return elements_of(result->type.shape);
                         })->type.shape;
    int64_t elements = elements_of(shape);
    for (const Dim& dim : shape) {
      const int64_t pieces = next_power_of_two(ceil_div(parts_ * elements, kCombinedElements));
      const int64_t chunk = std::max(next_power_of_two(ceil_div(size_of(dim), pieces)),
                                     &dim == &shape.back() ? kLeastRun : 1);
      if (chunk < size_of(dim) && roll_lanewise(rest, dim.axis, chunk))
        elements = elements / size_of(dim) * chunk;
    }
    if (parts_ * elements > 2 * kCombinedElements) {
      const auto fitting = static_cast<uint64_t>(ceil_div(kCombinedElements, elements));
      rest.axes[parts_axis_].attributes.set("chunk", static_cast<int64_t>(std::bit_floor(fitting)));
    }
  }

  // Has roll_rows walk the axis, if no chunk of it needs another.
  bool roll_lanewise(Function& rest, int number, int64_t chunk) const {
    if (number < 0) return false;
    const RowAxis axis(rest, number);
    const auto is_derived = [&](const Axis& other) {
      return other.attributes.has("of") &&
             std::ranges::any_of(other.attributes.ints("of"),
                                 [&](int64_t factor) { return contains(axis.members(), factor); });
    };
    const auto stands_in_way = [&](Op* op) {
      return op->is(For, Dot) || (op->is(Reduce) && axis.is_sink(op));
    };
    if (std::ranges::any_of(rest.axes, is_derived) || has_op(*rest.body, stands_in_way))
      return false;
    const std::vector<Axis> tiled = rest.axes;
    for (const int member : axis.members()) {
      rest.axes[member].attributes = {{"size", sizes_[member]}, {"chunk", chunk}};
    }
    if (RowAxis(rest, number).can_roll()) return true;
    rest.axes = tiled;
    return false;
  }

  // ---- The first kernel ----

  void leave_one_part() {
    for (const auto* ops : {&head_, &tail_}) {
      for (Op* op : *ops) {
        const bool protects_loop = ops == &head_ && op->is(Assert);
        if (op->blocks.empty() && has_effect(op) && !protects_loop) replace_with_zeros(op);
      }
    }
    Value* part = extend_grid(grid_, Builder::before(grid_).integer(parts_), "part");
    const Expr is_first = equal(Expr(&before_, part), 0);
    for (size_t i = 0; i < accumulators_.size(); ++i) {
      start_once(loop_, i, accumulators_[i].combine, is_first.value);
      if (!accumulators_[i].rises.empty()) keep_finite(i, is_first);
    }
    keep_part(loop_, part, before_.integer(parts_));
    Builder after = Builder::after(last_);
    after.when(after.less(part, live_parts_.value), [&](Builder& inside) {
      Value* slot = inside.add(first_slot_.value, inside.cast(part, DType::I64));
      for (size_t i = 0; i < slots_.size(); ++i) {
        Values operands = place_of(inside, i, slot);
        operands.insert(operands.begin(), {slots_[i].tensor, results_[i]});
        operands.insert(operands.end(), slots_[i].counts.begin(), slots_[i].counts.end());
        Ints dims = ascending(std::ssize(slots_[i].counts) + 1);
        dims.erase(dims.begin());
        inside.create(Store, operands, {}, {{"dims", dims}});
      }
    });
    remove_dead_code(*function_.body);
  }

  // A part may begin with terms that are all -inf where the whole loop would not, and -inf less
  // itself is NaN. The first part begins as the whole does, and so is left as it is.
  void keep_finite(size_t peak, Expr is_first) {
    const Expr floor = select(is_first, -kInfinity, floor_of(before_, peak));
    for (const auto& [rise, old] : accumulators_[peak].rises) {
      for (Value* value : {old, rise->result()}) {
        Builder builder =
            value == old ? Builder::at_start(*rise->parent, rise->location) : Builder::after(rise);
        Value* finite = builder.max(value, floor.value);
        for (Op* user : rise->parent->snapshot()) {
          if (user != rise && user != finite->op && !user->is(Yield))
            std::ranges::replace(user->operands, value, finite);
        }
      }
    }
  }

  Function& function_;
  Op* grid_;
  ForOp loop_;
  std::vector<Accumulator> accumulators_;
  int64_t parts_;
  Ints sizes_;
  int parts_axis_;
  Builder before_;
  Values results_;  // What each part gives, up to the op that gives the last.
  Op* last_ = nullptr;
  std::vector<Op*> head_;  // What stands before the loop, at any depth,
  std::vector<Op*> tail_;  // and after it.
  std::vector<Slots> slots_;
  Expr live_parts_;
  Expr first_slot_;
};

}  // namespace

SplitKernel split_over_workspace(Function function, const Config& config) {
  const int64_t rank = std::ssize(grid_of(function)->operands);
  SplitKernel split = Splitter(function, std::min(config.loop_splits, kMostSplits), config).run();
  split.parts = std::move(function);
  split.parts_config = config;
  split.parts_config.loop_splits = 1;
  // Programs share operands with those that run the same part.
  (split.parts_config.loop_order = grid_order(config, rank)).push_back(rank);

  split.rest.name += "_combine";
  split.rest_config =
      has_dots(*split.rest.body)
          ? config
          : Config{.block_sizes = config.block_sizes, .reduction_loops = config.reduction_loops};
  split.rest_config.loop_splits = accumulating_loop(split.rest) ? config.loop_splits : 0;
  return split;
}

}  // namespace tile
