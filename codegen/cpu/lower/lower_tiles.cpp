// Each store, and each tile that fusion.h gives memory, becomes a nest of loops over vectors. Those
// compute the fused tiles that they need, and stop where extents.h says. With vectors of 16:
//
//   store(y, tanh(load(x, n)), n)    becomes    for i in 0, n, 16: write(y + i, tanh(read(x + i)))
#include <algorithm>

#include "codegen/config/grid_order.h"
#include "codegen/cpu/lower/loops.h"
#include "codegen/cpu/lower/steps.h"
#include "codegen/ir/rewrite.h"

namespace tile::cpu {
namespace {

class TileLowering {
 public:
  TileLowering(const Function& function, const Config& config, const Target& target)
      : frame_(function, target), config_(config) {}

  void lower_block(Builder& b, const Block& block) {
    for (const auto& op : block.ops) {
      b.location = op->location;
      frame_.current = op.get();
      lower_op(b, op.get());
    }
  }

 private:
  void lower_op(Builder& b, Op* op) {
    switch (op->kind) {
      case OpKind::Tensor:
      case OpKind::Yield: return;
      case OpKind::Param: return lower_param(b, op);
      case OpKind::Grid: return lower_grid(b, op);
      case OpKind::For: return lower_for(b, {op});
      case OpKind::If: return lower_if(b, op);
      case OpKind::Least: allocate_results(b, op); return lower_least(frame_, b, op);
      case OpKind::Store: return lower_store(b, {op});
      case OpKind::Scatter: return lower_scatter(b, {op});
      case OpKind::Print: return lower_print(b, op);
      case OpKind::Assert:
        b.create(OpKind::Assert, {frame_.scalar(b, op->operand(0))}, {}, op->attributes);
        return;
      case OpKind::Asm:
        throw Unsupported("inline assembly is written for a GPU, and cannot run on a CPU",
                          op->location);
      case OpKind::Load: frame_.set_view(op->result(), frame_.box(b, {op})); break;
      default: break;
    }
    if (op->results.size() != 1 || !op->blocks.empty()) {
      throw Unsupported(cat("the CPU backend has no '", name_of(op->kind), "'"), op->location);
    }
    if (op->result()->type.is_scalar()) return lower_scalar(b, op);
    if (!frame_.fusion.is_fused(op->result())) lower_tile(b, op);
  }

  // A narrow float arrives as the f32 of the same value.
  void lower_param(Builder& b, const Op* op) {
    const Type& type = op->result()->type;
    const bool is_narrow = type.is_scalar() && is_narrow_float(type.dtype);
    Value* param =
        b.value(OpKind::Param, {}, is_narrow ? type.with(DType::F32) : type, op->attributes);
    param->name = op->result()->name;
    frame_.set_scalar(op->result(), b.cast(param, type.dtype));
  }

  void lower_grid(Builder& b, const Op* op) {
    Values counts;
    Value* total = index(b, 1);
    for (const Value* count : op->operands) {
      counts.push_back(b.apply(OpKind::Max, frame_.index_of(b, count), 0));
      total = b.mul(total, counts.back());
    }
    Builder inside(b.create(OpKind::Grid, {total})->add_block(), op->location);
    Value* rest = inside.block().add_argument(total->type, "program");
    const Ints order = grid_order(config_, std::ssize(counts));
    for (const int64_t dim : order) {
      const Value* argument = op->body().argument(dim);
      Value* position = dim == order.back() ? rest : inside.apply(OpKind::Rem, {rest, counts[dim]});
      frame_.set_scalar(argument, inside.cast(position, argument->dtype()));
      rest = inside.apply(OpKind::Div, {rest, counts[dim]});
    }
    if (!order.empty()) frame_.fastest_index = op->body().argument(order.front());
    lower_block(inside, op->body());
  }

  void lower_scalar(Builder& b, Op* op) {
    Value* low = op->is(OpKind::Reduce) ? lower_reduce(frame_, b, op, {})
                                        : Evaluator(frame_, b).compute(op, {}, b.boolean(true));
    if (low->name.empty()) low->name = op->result()->name;
    frame_.set_scalar(op->result(), low);
  }

  View allocate(Builder& b, const Value* tile) const {
    View view = frame_.allocate(b, tile->type);
    view.pointer->name = tile->name;
    return view;
  }

  void lower_tile(Builder& b, Op* op) {
    const Value* tile = op->result();
    const Value* overwritten = frame_.fusion.overwrites(tile);
    const View out = overwritten ? frame_.view(overwritten) : allocate(b, tile);
    if (op->is(OpKind::Reduce)) {
      lower_reduce(frame_, b, op, out);
    } else if (op->is(OpKind::Dot)) {
      lower_dot(frame_, b, op, out);
    } else {
      const bool is_atomic = op->is(OpKind::Atomic);
      const Values extents = is_atomic ? all_lanes(b, tile) : frame_.needed(b, tile);
      for_each_point(frame_, b, out.shape, extents, is_atomic ? -1 : out.fastest_dim(),
                     [&](Evaluator& evaluator, const Point& point, Value* active) {
                       evaluator.store(out, point, evaluator.compute(op, point, active));
                     });
    }
    frame_.set_view(tile, out);
  }

  static Values all_lanes(Builder& b, const Value* tile) {
    return mapped(tile->type.shape, [&](const Dim& dim) { return index(b, dim.size); });
  }

  void lower_store(Builder& b, BoxAccess box) const {
    const View to = frame_.box(b, box);
    const bool is_gathered =
        box.value()->defined_by(OpKind::Gather) && frame_.fusion.is_fused(box.value());
    for_each_point(frame_, b, to.shape, to.counts, to.fastest_dim(),
                   [&](Evaluator& evaluator, const Point& point, Value* active) {
                     Value* mask =
                         box.is_masked_by_lane() ? evaluator.evaluate(box.mask(), point) : nullptr;
                     Value* vector = is_gathered ? evaluator.compute(box.value()->op, point, active)
                                                 : evaluator.evaluate(box.value(), point);
                     evaluator.store(to, point, vector, mask);
                   });
  }

  void lower_scatter(Builder& b, IndexedAccess access) const {
    const Type& type = access.value()->type;
    for_each_point(frame_, b, type.shape, all_lanes(b, access.value()), type.rank() - 1,
                   [&](Evaluator& evaluator, const Point& point, Value* active) {
                     evaluator.access_indexed(access, point, active);
                   });
  }

  void lower_print(Builder& b, const Op* op) const {
    const auto rank = [](const Value* value) { return value->type.rank(); };
    const Value* widest = std::ranges::max(op->operands, {}, rank);
    for_each_point(frame_, b, widest->type.shape, all_lanes(b, widest), -1,
                   [&](Evaluator& evaluator, const Point& point, Value*) {
                     const auto lane = [&](Value* x) { return evaluator.evaluate(x, point); };
                     evaluator.b.create(OpKind::Print, mapped(op->operands, lane), {},
                                        op->attributes);
                   });
  }

  // Gives these values to the results of a `for` or an `if`. Tiles are written to the results'
  // arrays; the scalars are returned.
  Values hand_over(Builder& b, const Op* op, std::span<Value* const> values) const {
    Values scalars;
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i]->type.is_scalar()) {
        scalars.push_back(frame_.scalar(b, values[i]));
        continue;
      }
      const View& to = frame_.view(op->result(i));
      if (frame_.fusion.is_fused(values[i]) || frame_.view(values[i]).pointer != to.pointer) {
        copy_tile(frame_, b, values[i], frame_.needed(b, op->result(i)), to);
      }
    }
    return scalars;
  }

  void allocate_results(Builder& b, const Op* op) {
    for (const auto& result : op->results) {
      if (result->type.is_tile()) frame_.set_view(result.get(), allocate(b, result.get()));
    }
  }

  // `lowered` has one value for each scalar among `values`.
  void set_scalars(const Values& values, const Values& lowered) {
    auto next = lowered.begin();
    for (const Value* value : values) {
      if (value->type.is_scalar()) frame_.set_scalar(value, *next++);
    }
  }

  Values lower_body(Builder& b, const Block& block) {
    lower_block(b, block);
    return hand_over(b, block.parent, block.last()->operands);
  }

  void lower_for(Builder& b, ForOp loop) {
    allocate_results(b, loop.op);
    if (is_row_scan(loop)) return lower_row_scan(frame_, b, loop);
    Values carried;
    for (size_t i = 0; i < loop.carried_count(); ++i) {
      carried.push_back(loop.carried(i));
      if (carried[i]->type.is_tile()) frame_.set_view(carried[i], frame_.view(loop.op->result(i)));
    }
    const Values initial =
        hand_over(b, loop.op, std::span(loop.op->operands).subspan(ForOp::kBounds));
    const auto body = [&](Builder& inside, Value* position, const Values& scalars) {
      frame_.set_scalar(loop.index(), inside.cast(position, loop.index()->dtype()));
      set_scalars(carried, scalars);
      return lower_body(inside, loop.op->body());
    };
    // Counting in i64, the last step cannot wrap.
    Op* low = b.loop(frame_.index_of(b, loop.begin()), frame_.index_of(b, loop.end()),
                     frame_.index_of(b, loop.step()), initial, body);
    if (loop.is_while()) low->attributes.set("while", int64_t{1});
    set_scalars(loop.op->result_values(), low->result_values());
  }

  void lower_if(Builder& b, const Op* op) {
    allocate_results(b, op);
    const Op* low = b.branch(
        frame_.scalar(b, op->operand(0)),
        [&](Builder& inside) { return lower_body(inside, op->body(0)); },
        [&](Builder& inside) { return lower_body(inside, op->body(1)); });
    set_scalars(op->result_values(), low->result_values());
  }

  Frame frame_;
  const Config& config_;
};

}  // namespace

void lower_tiles(Function& function, const Config& config, const Target& target) {
  Function low{.name = function.name, .attributes = function.attributes, .files = function.files};
  Builder b(*low.body);
  TileLowering(function, config, target).lower_block(b, *function.body);
  remove_dead_code(*low.body);
  function = std::move(low);
}

}  // namespace tile::cpu
