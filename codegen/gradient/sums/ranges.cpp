#include "codegen/gradient/sums/ranges.h"

#include <map>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/integers.h"
#include "codegen/analysis/overlap.h"
#include "codegen/gradient/nest/ownership.h"
#include "codegen/gradient/reverse/retile.h"
#include "codegen/gradient/reverse/reverse.h"
#include "codegen/gradient/sums/transposes.h"
#include "codegen/ir/formula.h"
#include "codegen/ir/rewrite.h"

namespace tile::gradient {
namespace {

using enum OpKind;

// Undoes one end of a range, as a function of an index.
class Inverse {
 public:
  Inverse(Builder& b, Value* index, std::optional<bool> is_end)
      : b_(b), index_(index), is_end_(is_end) {}

  // The least index at which `sum` is at least `wanted`; null if that cannot be said.
  Value* first_reaching(const Affine& sum, Value* wanted) {
    const auto varying = filtered(sum.terms, [&](const auto& term) { return moves(term.first); });
    for (const auto& [term, factor] : varying) {
      const Op* op = term->op;
      if (!op || factor < 0 || !op->is(Min, Max, Cast, Add, Sub) ||
          !is_index_dtype(op->operand(0)->dtype()))
        continue;
      const auto with = [&](const Affine& other) { return sum + (other - single(term)) * factor; };
      const Affine first = Affine::of(op->operand(0));
      if (op->is(Cast)) return first_reaching(with(first), wanted);
      const Affine second = Affine::of(op->operand(1));
      if (op->is(Add, Sub))
        return first_reaching(with(first + second * (op->is(Add) ? 1 : -1)), wanted);
      return of_extreme(op->kind, with(first), with(second), wanted);
    }
    if (varying.size() != 1 || varying[0].second < 0) return nullptr;
    const auto [term, factor] = varying[0];
    Value* rest = (sum - single(term) * factor).build(b_, DType::I64);
    Value* least = b_.apply(FloorDiv, b_.add(b_.sub(wanted, rest), factor - 1), factor);
    if (term == index_) return least;
    const auto divisor =
        term->defined_by(FloorDiv) ? constant_int(term->op->operand(1)) : std::nullopt;
    return divisor > 0 ? first_reaching(Affine::of(term->op->operand(0)), b_.mul(least, *divisor))
                       : nullptr;
  }

  bool moves(const Value* value) const { return depends_on(value, index_); }

 private:
  static Affine single(Value* term) {
    Affine sum;
    sum.terms.emplace_back(term, 1);
    return sum;
  }

  bool moves(const Affine& sum) const {
    return std::ranges::any_of(sum.terms, [&](const auto& term) { return moves(term.first); });
  }

  // A fixed limit on all the ranges, as in `min(end, size)`, is one on their union too.
  Value* of_extreme(OpKind kind, const Affine& a, const Affine& b, Value* wanted) {
    if (!moves(a) || !moves(b))
      return (kind == Min) == is_end_ ? first_reaching(moves(a) ? a : b, wanted) : nullptr;
    Value* first = first_reaching(a, wanted);
    Value* second = first_reaching(b, wanted);
    return first && second ? b_.apply(kind == Min ? Max : Min, {first, second}) : nullptr;
  }

  Builder& b_;
  Value* index_;
  std::optional<bool> is_end_;  // Nothing if it is no end of a range.
};

// What a scalar would be for another value of an index.
Value* at_index(Builder& b, Value* scalar, const Value* index, Value* other) {
  if (scalar == index) return other;
  if (!depends_on(scalar, index)) return scalar;
  const Values operands =
      mapped(scalar->op->operands, [&](Value* x) { return at_index(b, x, index, other); });
  return scalar->op->is(Cast) ? b.cast(operands[0], scalar->dtype())
                              : b.apply(scalar->op->kind, operands);
}

// One end of the old range, and the outer loop's trips in which it cuts a tile.
struct Edge {
  Value* test;     // Whether a lane is on its inner side.
  Value* is_near;  // A scalar.
};

Value* only_inside(Builder& b, Value* tile, int64_t dim, const std::vector<Edge>& edges) {
  Ints spread(tile->type.rank(), -1);
  spread[dim] = 0;
  for (const Edge& edge : edges) {
    const auto masked = [&](Builder& at) {
      return Values{at.select(at.arrange(edge.test, spread, tile->type.shape), tile,
                              at.real(0, tile->dtype()))};
    };
    tile = b.branch(edge.is_near, masked, [&](Builder&) { return Values{tile}; })->result();
  }
  return tile;
}

// Whether what joins `factor` in a value is finite wherever the tensors are.
bool is_tame_beside(const Value* x, const Value* factor, const Op* loop) {
  const auto sources = [&](const Value* y) {
    return y != factor && y->op && is_made_in(y, loop) ? y->op->operands : Values{};
  };
  return std::ranges::all_of(walk_back({x}, sources), [&](const Value* y) {
    return sources(y).empty() || !is_float(y->dtype()) ||
           y->op->is(Add, Sub, Mul, Neg, Select, Cast, Tanh, Arrange, Mask, Dot, Load) ||
           (y->op->is(Div) && is_uniform(y->op->operand(1)));
  });
}

// Whether a value is 0 in each lane where `factor` is.
bool has_factor(const Value* x, const Value* factor) {
  const Op* op = x->op;
  if (x == factor || !op) return x == factor;
  if (op->is(Mul)) return has_factor(op->operand(0), factor) || has_factor(op->operand(1), factor);
  if (op->is(Select))
    return constant_number(op->operand(2)) == 0.0 && has_factor(op->operand(1), factor);
  return (op->is(Cast, Neg, Mask) || is_transpose(op)) && has_factor(op->operand(0), factor);
}

void mask_terms(ForOp inner, const std::vector<Edge>& edges) {
  const int64_t axis = axis_of(inner.op);
  const auto has_axis = [&](const Value* x) { return dim_with(x->type, axis) >= 0; };
  const Ops sums = find_all(inner.op->body(), is_sum);
  // An exponential is masked once for all the terms that it is a factor of.
  const Ops exponentials = filtered(inner.op->body().snapshot(), [&](const Op* op) {
    return op->is(Exp, Exp2) && has_axis(op->result());
  });
  Ops shared;
  for (const Op* sum : sums) {
    for (Op* dot : dots_of_term(sum->operand(1))) {
      const auto is_factor = [&](const Op* op) {
        return std::ranges::any_of(dot->operands, [&](const Value* x) {
          return has_factor(x, op->result()) && is_tame_beside(x, op->result(), inner.op);
        });
      };
      if (const auto found = std::ranges::find_if(exponentials, is_factor);
          found != exponentials.end()) {
        if (!contains(shared, *found)) shared.push_back(*found);
        continue;
      }
      const bool is_left = has_axis(dot->operand(0)) &&
                           (comes_from_dot(dot->operand(0)) || !has_axis(dot->operand(1)));
      Value*& operand = dot->operands[is_left ? 0 : 1];
      Builder b = Builder::before(dot);
      operand = only_inside(b, operand, dim_with(operand->type, axis), edges);
    }
  }
  for (Op* old : shared) {
    Builder b = Builder::before(old);
    ValueMap map;
    replace_op(old, {only_inside(b, clone(b, old, map)->result(),
                                 dim_with(old->result()->type, axis), edges)});
  }
}

// An index that follows both loops may leave its tensor where they no longer match.
void mask_reads(ForOp outer, ForOp inner, const std::vector<Edge>& edges) {
  for (Op* read : find_all(inner.op->body(), [](const Op* op) { return op->is(Load, Gather); })) {
    const int64_t dim = dim_with(read->result()->type, axis_of(inner.op));
    const auto follows_both = [&](const Value* x) {
      return depends_on(x, outer.index()) && depends_on(x, inner.index());
    };
    if (dim < 0 || std::ranges::none_of(indices_of(read), follows_both)) continue;
    Builder b = Builder::before(read);
    if (read->is(Load) && !BoxAccess{read}.mask()) read->operands.push_back(b.boolean(true));
    Value*& mask = read->is(Load) ? read->operands.back() : IndexedAccess{read}.mask();
    Ints spread(read->result()->type.rank(), -1);
    spread[dim] = 0;
    for (const Edge& edge : edges)
      mask = b.both(mask, b.arrange(edge.test, spread, read->result()->type.shape));
  }
}

}  // namespace

bool range_follows(ForOp inner, ForOp outer) {
  return std::ranges::any_of(inner.op->operands,
                             [&](const Value* x) { return depends_on(x, outer.index()); });
}

bool end_loops_at_guards(Op* sum) {
  for (Op* inner = sum; inner->parent->parent;) {
    Op* branch = inner->parent->parent;
    if (!branch->is(If)) {
      inner = branch;
      continue;
    }
    const Op* test = branch->operand(0)->defined_by(Lt);
    if (!test || !branch->results.empty() || branch->body(1).ops.size() > 1 ||
        !is_index_dtype(test->operand(0)->dtype()))
      return false;
    const auto is_tested = [&](Op* loop) {
      return depends_on(test->result(), ForOp{loop}.index());
    };
    const Ops tested = filtered(loops_around(branch), is_tested);
    if (tested.empty()) return false;
    const ForOp loop{tested.back()};
    if (std::ranges::any_of(indices_of(sum),
                            [&](const Value* x) { return depends_on(x, loop.index()); }))
      return false;
    Builder b = Builder::before(branch);
    Inverse inverse(b, loop.index(), std::nullopt);
    Value* end = inverse.moves(test->operand(1))
                     ? nullptr
                     : inverse.first_reaching(Affine::of(test->operand(0)),
                                              b.cast(test->operand(1), DType::I64));
    if (!end) return false;
    const Expr whole{&b, loop.end()};
    loop.op->operands[1] =
        max(min(Expr{&b, end}, whole), {&b, loop.begin()}).to(whole.dtype()).value;
    for (Op* op : branch->body().snapshot()) {
      if (!op->is(Yield)) op->move_before(branch);
    }
    branch->erase();
  }
  return true;
}

bool can_exchange_ranges(const Function& function, ForOp outer, ForOp inner) {
  Block scratch;
  Builder b(scratch);
  const auto is_rising = [&](Value* bound, bool is_end) {
    Inverse inverse(b, outer.index(), is_end);
    return !inverse.moves(bound) ||
           inverse.first_reaching(Affine::of(bound), b.integer(0, DType::I64));
  };
  const auto has_axis = [&](const Op* sum) {
    return dim_with(sum->operand(1)->type, axis_of(inner.op)) >= 0;
  };
  // Ranges that end with the outer tiles leave no gaps, in which the tensors might hold anything.
  const auto is_count = [&](const Value* x) {
    return x->defined_by(Min) && depends_on(x, outer.index());
  };
  if (depends_on(inner.begin(), outer.index()) && depends_on(inner.end(), outer.index()) &&
      std::ranges::none_of(inputs_of(inner.end()), is_count))
    return false;
  return tiles_freely(function, inner.op) &&
         std::ranges::all_of(find_all(inner.op->body(), is_sum), has_axis) &&
         is_rising(inner.begin(), false) && is_rising(inner.end(), true);
}

void exchange_ranges(const Function& function, ForOp outer, ForOp inner) {
  Value* old_begin = inner.begin();
  Value* old_end = inner.end();
  const Ops counts = find_all(inner.op->body(), [&](const Op* op) {
    return op->is(Min) && is_live_lanes(op->result(), inner);
  });
  const auto is_fixed = [&](const Value* x) { return x == outer.index() || !is_loop_index(x); };
  const auto follows_only_outer = [&](const Value* bound) {
    const ValueSet inputs = inputs_of(bound);
    return std::ranges::all_of(inputs, is_fixed) &&
           std::ranges::all_of(inputs, [&](const Value* x) {
             return is_uniform(x) || depends_on(x, outer.index());
           });
  };
  const bool is_known = std::ranges::all_of(outer.op->operands, is_uniform) &&
                        follows_only_outer(old_begin) && follows_only_outer(old_end);
  Builder before = is_known ? top_of(function) : Builder::before(inner.op);
  Value* last = before.add(outer.end(), -1);
  if (!outer.step()->defined_by(BlockSize))
    last = before.sub(last, before.apply(Mod, {before.sub(last, outer.begin()), outer.step()}));
  inner.op->operands[0] = at_index(before, old_begin, outer.index(), outer.begin());
  inner.op->operands[1] = at_index(before, old_end, outer.index(), last);

  Builder b = Builder::at_start(inner.op->body(), inner.op->location);
  Value* count = live_lanes(b, inner);
  const Expr first = Expr{&b, inner.index()}.to(DType::I64);
  const Expr end = first + Expr{&b, count};
  const Type lanes =
      Type::tile(inner.index()->dtype(), {Dim::of_axis(static_cast<int>(axis_of(inner.op)))});
  const Expr position = Expr{&b, b.value(Iota, {}, lanes)} + Expr{&b, inner.index()};
  const Expr index{&b, outer.index()};
  const Expr begin{&b, outer.begin()};
  const Expr stop{&b, outer.end()};
  // Within the outer loop's range, and so in its dtype.
  const auto reaching = [&](Value* bound, Expr wanted) {
    const Expr found{&b, Inverse(b, outer.index(), bound == old_end)
                             .first_reaching(Affine::of(bound), wanted.value)};
    return max(min(found, stop), begin).to(index.dtype());
  };
  std::vector<Edge> edges;
  if (old_end != inner.end()) {
    edges.push_back({(position < Expr{&b, old_end}).value, (index < reaching(old_end, end)).value});
    const Expr step{&b, outer.step()};
    outer.op->operands[0] = (begin + (reaching(old_end, first + 1) - begin) / step * step).value;
  }
  if (old_begin != inner.begin()) {
    edges.push_back(
        {(position >= Expr{&b, old_begin}).value, (index >= reaching(old_begin, first + 1)).value});
    outer.op->operands[1] = reaching(old_begin, end).value;
  }
  for (Op* old : counts) replace_op(old, {count});
  mask_terms(inner, edges);
  mask_reads(outer, inner, edges);
}

}  // namespace tile::gradient
