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
//
// Stream-K splits only the programs of a last, partial wave, into as many parts as fill it. With
// 140 programs and waves of 132, the first kernel runs 132 whole and then 8 in 16 parts each.
#include "codegen/passes/share_loops/split_over_workspace.h"

#include <algorithm>
#include <bit>

#include "codegen/analysis/axes.h"
#include "codegen/analysis/dependence.h"
#include "codegen/analysis/sharing.h"
#include "codegen/analysis/trip_counts.h"
#include "codegen/config/grid_order.h"
#include "codegen/ir/access.h"
#include "codegen/ir/formula.h"
#include "codegen/passes/roll_rows/row_axis.h"
#include "codegen/passes/share_loops/parts.h"
#include "codegen/passes/share_loops/split_accumulation.h"
#include "codegen/program/new_buffers.h"

namespace tile {
namespace {

using enum OpKind;

// Of all parts together, what one program of the second kernel loads at once.
constexpr int64_t kCombinedElements = 8192;
constexpr int64_t kMostPartsOfLastWave = 16;
// How many times over the parts of all programs may fill the device.
constexpr int64_t kMostFillings = 4;
constexpr int64_t kLeastRun = 32;  // Along the contiguous dimension.

void replace_with_zeros(Op* op) {
  Builder builder = Builder::before(op);
  replace_op(op, mapped(op->result_values(),
                        [&](const Value* result) { return builder.constant({}, result->type); }));
}

// Gives a grid of one dimension `count` programs, each of which stands for one that it had.
void renumber(Op* grid, Value* count, const std::function<Expr(Expr)>& old_index) {
  Block& body = grid->body();
  Builder builder = Builder::at_start(body, grid->location);
  Value* index = body.add_argument(body.argument(0)->type, "job");
  replace_uses(body.argument(0), old_index({&builder, index}).value);
  body.arguments.erase(body.arguments.begin());
  grid->operands = {count};
}

class Splitter {
 public:
  Splitter(Function& function, int64_t parts, int64_t wave, const Config& config,
           const Target& target)
      : function_(function),
        grid_(grid_of(function)),
        loop_{accumulating_loop(function)},
        accumulation_(loop_),
        parts_(parts),
        wave_(wave),
        most_slots_(kMostFillings * programs_to_fill(function, target)),
        top_(Builder::before(grid_)),
        sizes_(block_sizes_of(function, config)),
        parts_axis_(static_cast<int>(function.axes.size())),
        before_(Builder::before(loop_.op)) {
    // An outer loop that is too short leaves the rest of the sharing to the loop in it.
    const int64_t trips = std::max<int64_t>(likely_trips(function, loop_, sizes_), 1);
    if (wave == 0 && parts >= 2 * trips) inner_ = working_loop_in(loop_);
    most_outer_parts_ = inner_ ? trips : parts;
    fold_early();
    const std::vector<Op*> ops = find_all(grid_->body(), [](Op*) { return true; });
    head_.assign(ops.begin(), std::ranges::find(ops, loop_.op));
    tail_.assign(std::ranges::find(ops, std::next(last_->position)->get()), ops.end());
  }

  SplitKernel run() {
    SplitKernel split;
    number_parts();
    for (const Value* result : results_) split.workspaces.push_back(add_workspace(result));
    split.slots = slot_count_.value;
    function_.axes.push_back({unused_axis_name(), {{"size", parts_}}});
    const Values totals = combine_parts();
    for (size_t i = 0; i < totals.size(); ++i) replace_uses(results_[i], totals[i]);
    split.rest = without_loop();
    for (size_t i = 0; i < totals.size(); ++i) replace_uses(totals[i], results_[i]);
    wave_ > 0 ? run_last_wave_in_parts() : run_in_parts();
    remove_dead_code(*function_.body);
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
      if (user && user->is(Reduce) && accumulation_.is_plain(results_.size(), combine_of(user))) {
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

  void number_parts() {
    Expr programs(&top_, top_.integer(1, DType::I64));
    Expr program(&before_, before_.integer(0, DType::I64));
    for (size_t dim = 0; dim < grid_->operands.size(); ++dim) {
      programs = programs * Expr(&top_, grid_->operand(dim));
      program = program * Expr(&before_, grid_->operand(dim)) +
                Expr(&before_, grid_->body().argument(dim));
    }
    // A call may have far more programs than the one for which the config was chosen.
    each_ = max(min(most_slots_ / max(programs, 1), parts_), 1);
    if (inner_) {
      const Expr outer = min(each_, most_outer_parts_);
      inner_parts_ = (each_ / outer).to(DType::I32);
      each_ = outer * inner_parts_;
    }
    cut_ = programs;
    if (wave_ > 0) {
      each_ = min(wave_ / max(programs % wave_, 1), parts_);
      cut_ = select(each_ > 1, programs % wave_, 0);
    }
    whole_ = wave_ > 0 ? programs - cut_ : programs.like(0);
    slot_count_ = cut_ * each_;
    first_slot_ = (program - whole_) * each_;
    const Expr trips = max(Expr(&before_, trip_count(before_, loop_)), 1);
    live_parts_ = min(trips, (each_ / inner_parts_).to(DType::I32)).to(DType::I32) * inner_parts_;
  }

  PartsBuffer add_workspace(const Value* result) {
    const Type& type = result->type;
    Values sizes{slot_count_.value};
    for (const Dim& dim : type.shape) sizes.push_back(top_.integer(size_of(dim), DType::I64));
    Values strides;
    for (int first = 0; first <= type.rank(); ++first) {
      const Shape rest(type.shape.begin() + first, type.shape.end());
      strides.push_back(top_.integer(elements_of(rest), DType::I64));
    }
    slots_.push_back(
        {add_workspace_tensor(top_, type.dtype, sizes, strides, result->name + "_parts"),
         mapped(type.shape, [&](const Dim& dim) { return lanes_seen(dim); })});
    return {type.dtype, elements_of(type.shape)};
  }

  // The leading lanes that matter after the loop: those that are stored, if nothing else shows any.
  Value* lanes_seen(const Dim& dim) {
    Value* all = before_.integer(size_of(dim));
    if (size_of(dim) == 1 || !dim.is_axis()) return all;
    const RowAxis axis(function_, dim.axis);
    const auto is_row = [&](const Value* value) { return axis.is_row(value); };
    // Where two dimensions of a tile line up, a count along one says nothing about the other.
    bool is_square = false;
    for_each_value(grid_->body(), [&](const Value* value) {
      const auto is_member = [&](const Dim& each) { return contains(axis.members(), each.axis); };
      is_square |= std::ranges::count_if(value->type.shape, is_member) > 1;
    });
    if (is_square) return all;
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

  // ---- The second kernel ----

  Values combine_parts() {
    Builder after = Builder::after(last_);
    Values parts;
    for (size_t i = 0; i < slots_.size(); ++i) parts.push_back(load_parts(after, i));
    Values totals = accumulation_.combine(after, parts, live_parts_.value);
    for (size_t i = 0; i < totals.size(); ++i) totals[i]->name = results_[i]->name;
    return totals;
  }

  Function without_loop() const {
    Function rest{function_.name + "_combine", function_.attributes, function_.axes,
                  function_.files};
    Builder builder(*rest.body);
    ValueMap map;
    clone_ops(builder, *function_.body, map);
    replace_with_zeros(map(loop_.index())->owner->parent);
    if (wave_ > 0) {
      renumber(grid_of(rest), map(cut_.value), [&](Expr program) {
        return program + Expr(program.builder, map(whole_.value)).to(DType::I32);
      });
    }
    remove_dead_code(*rest.body);
    walk_in_chunks(rest);
    return rest;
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

  void run_in_parts() {
    for (const auto* ops : {&head_, &tail_}) {
      for (Op* op : *ops) {
        const bool protects_loop = ops == &head_ && op->is(Assert);
        if (op->blocks.empty() && has_effect(op) && !protects_loop) replace_with_zeros(op);
      }
    }
    Value* parts = each_.to(DType::I32).value;
    Value* part = extend_grid(grid_, parts, "part");
    leave_one_part(part, parts);
    Builder after = Builder::after(last_);
    store_part(after, part);
  }

  void run_last_wave_in_parts() {
    Expr is_whole;
    Expr part;
    Expr parts;
    const auto narrow = [](Expr count) { return count.to(DType::I32); };
    const Expr whole = narrow(whole_);
    const Expr cut = narrow(max(cut_, 1));
    const Expr each = narrow(each_);
    const Expr last = narrow(whole_ + cut_ - 1);  // Only so that proofs may know it.
    renumber(grid_, (whole_ + slot_count_).value, [&](Expr job) {
      is_whole = job < whole;
      const Expr past = max(job - whole, 0);
      part = past / cut;
      parts = select(is_whole, job.like(1), Expr(job.builder, each.value));
      return min(min(job, whole) + past % cut, Expr(job.builder, last.value));
    });
    for (Op* op : head_) {
      if (op->blocks.empty() && has_effect(op) && !op->is(Assert)) put_under(is_whole.value, {op});
    }
    leave_one_part(part.value, parts.value);
    const std::vector<Op*> ops = grid_->body().snapshot();
    const Op* branch = put_under(is_whole.value, {std::ranges::find(ops, last_) + 1, ops.end()});
    Builder otherwise = Builder::at_start(branch->body(1), loop_.op->location);
    store_part(otherwise, part.value);
  }

  void leave_one_part(Value* part, Value* parts) {
    accumulation_.start_part(equal(Expr(&before_, part), 0));
    const Expr number(&before_, part);
    keep_part(loop_, (number / inner_parts_).value, (Expr(&before_, parts) / inner_parts_).value);
    if (inner_) keep_part({inner_}, (number % inner_parts_).value, inner_parts_.value);
  }

  void store_part(Builder& builder, Value* part) const {
    builder.when(builder.less(part, live_parts_.value), [&](Builder& inside) {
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
  }

  Function& function_;
  Op* grid_;
  ForOp loop_;
  SplitAccumulation accumulation_;
  int64_t parts_;  // At most.
  int64_t wave_;
  int64_t most_slots_;
  Op* inner_ = nullptr;
  int64_t most_outer_parts_ = 1;
  Builder top_;
  Ints sizes_;
  int parts_axis_;
  Builder before_;
  Values results_;  // What each part gives, up to the op that gives the last.
  Op* last_ = nullptr;
  std::vector<Op*> head_;  // What stands before the loop, at any depth,
  std::vector<Op*> tail_;  // and after it.
  std::vector<Slots> slots_;
  Expr whole_;            // The programs that are not split, which come first,
  Expr cut_;              // the others,
  Expr each_;             // and the parts of each.
  Expr inner_parts_ = 1;  // For each part of the outer loop.
  Expr slot_count_;
  Expr live_parts_;
  Expr first_slot_;
};

}  // namespace

SplitKernel split_over_workspace(Function function, const Config& config, const Target& target,
                                 bool is_last_wave) {
  const int64_t wave = is_last_wave ? target.num_sms : 0;
  const int64_t rank = std::ssize(grid_of(function)->operands);
  const int64_t parts = std::min(config.loop_splits, wave > 0 ? kMostPartsOfLastWave : kMostSplits);
  SplitKernel split = Splitter(function, parts, wave, config, target).run();
  split.parts = std::move(function);
  split.parts_config = config;
  split.parts_config.loop_splits = 1;
  // Programs share operands with those that run the same part.
  if (wave == 0) (split.parts_config.loop_order = grid_order(config, rank)).push_back(rank);

  split.rest_config =
      has_dots(*split.rest.body)
          ? config
          : Config{.block_sizes = config.block_sizes, .reduction_loops = config.reduction_loops};
  // A loop over the parts would come first, and splitting that would only make another.
  const bool walks_parts = split.rest.axes.back().attributes.has("chunk");
  const bool goes_on = wave == 0 && !walks_parts && accumulating_loop(split.rest);
  split.rest_config.loop_splits = goes_on ? config.loop_splits : 0;
  return split;
}

}  // namespace tile
