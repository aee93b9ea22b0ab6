#include "codegen/gradient/sums/renest.h"

#include <ranges>
#include <unordered_map>

#include "codegen/analysis/dependence.h"
#include "codegen/gradient/nest/place.h"
#include "codegen/ir/rewrite.h"

namespace tile::gradient {
namespace {

using enum OpKind;

// Holding its result across a loop would take registers, and making it anew takes next to nothing.
bool stays_with_users(const Op* op) {
  if (op->results.size() != 1 || !op->result()->type.is_tile()) return false;
  return op->is(Arrange, Mask, Constant, Iota) ||
         (is_elementwise(op->kind) && !is_float(op->result()->dtype()));
}

}  // namespace

void renest(Function& function, const Ops& order, size_t in_grid) {
  Op* root = function.body->last();
  Ops ops;
  for (Op* loop = root; loop;) {
    const Ops own = std::exchange(loop, nullptr)->body().snapshot();
    for (Op* op : own) {
      if (contains(order, op)) {
        loop = op;
      } else if (!op->is(Yield)) {
        ops.push_back(op);
      }
    }
  }

  // How many of the new loops stand around each.
  std::unordered_map<const Op*, size_t> depths;
  const auto depth_of = [&](const Value* x) -> size_t {
    if (!x->op)
      return contains(order, x->owner->parent)
                 ? std::ranges::find(order, x->owner->parent) - order.begin() + 1
                 : 0;
    return depths.contains(x->op) ? depths.at(x->op) : 0;
  };
  for (const Op* op : ops) {
    size_t depth = has_effect(op) ? order.size() : in_grid;
    for (const Value* operand : all_operands(op)) depth = std::max(depth, depth_of(operand));
    depths[op] = depth;
  }
  std::unordered_map<const Op*, size_t> first_needed;
  for (const Op* op : ops | std::views::reverse) {
    if (stays_with_users(op) && first_needed.contains(op)) depths[op] = first_needed.at(op);
    for (const Value* operand : all_operands(op)) {
      size_t& needed = first_needed.try_emplace(operand->op, order.size()).first->second;
      needed = std::min(needed, depths[op]);
    }
  }

  Builder b = Builder::after(root);
  b.location = order[0]->location;
  if (in_grid == 0) {
    Builder top = top_of(function);
    b = inside(open_loop(b, top.integer(0), top.integer(1), top.integer(1), {{"dealt", 1}}));
  }
  ValueMap map;
  for (size_t depth = 0; depth <= order.size(); ++depth) {
    for (const Op* op : ops) {
      if (depths[op] == depth) clone(b, op, map);
    }
    if (depth == order.size()) break;
    const ForOp old{order[depth]};
    Op* loop = open_loop(b, map(old.begin()), map(old.end()), map(old.step()), old.op->attributes);
    loop->location = old.op->location;
    loop->attributes.erase("dealt");
    if (depth < in_grid) loop->attributes.set("dealt", 1);
    ForOp{loop}.index()->name = old.index()->name;
    map.set(old.index(), ForOp{loop}.index());
    b = inside(loop);
  }
  root->erase();
}

void widen_grid(Kernel& kernel) {
  const Block& body = grid_loops(kernel.function).back()->body();
  const ForOp loop{std::prev(body.ops.end(), 2)->get()};
  Value* most =
      loop.op->is(For) && is_uniform(loop.begin()) ? upper_limit(kernel, loop.end()) : nullptr;
  if (!most) return;
  Builder b = inside(loop.op);
  const auto nothing = [](Builder&) { return Values{}; };
  const Ops work = loop.op->body().snapshot();
  Value* is_inside = b.less(loop.index(), loop.end());
  const Op* guard = b.branch(is_inside, nothing, nothing);
  for (Op* op : work) {
    if (!op->is(Yield)) op->move_before(guard->body().last());
  }
  for (Op* op : body.snapshot()) {
    if (op != loop.op && !op->is(Yield)) op->move_before(is_inside->op);
  }
  loop.op->operands[1] = kernel.top().cast(most, loop.end()->dtype());
  loop.op->attributes.set("dealt", 1);
}

void start_dots_early(Function& function) {
  const auto needs_no_dot = [](const Op* op) {
    return op->is(Dot) && std::ranges::none_of(op->operands, comes_from_dot);
  };
  Op* previous = nullptr;
  for (Op* dot : find_all(*function.body, needs_no_dot)) {
    if (previous && previous->parent == dot->parent) {
      const ValueSet inputs = inputs_of(dot->result());
      const auto is_needed = [&](const Op* op) {
        return std::ranges::any_of(op->result_values(),
                                   [&](const Value* x) { return inputs.contains(x); });
      };
      const Ops block = dot->parent->snapshot();
      const Ops later(std::ranges::find(block, previous) + 1, std::ranges::find(block, dot) + 1);
      const auto first_other = std::ranges::find_if_not(later, is_needed);
      for (auto op = first_other; op != later.end(); ++op) {
        if (is_needed(*op)) (*op)->move_before(*first_other);
      }
    }
    previous = dot;
  }
}

}  // namespace tile::gradient
