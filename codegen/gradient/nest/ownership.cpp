// An index is a sum of loop indices, lanes and other terms. If their paces and ranges make them the
// digits of a mixed-radix number, each can be read from the sum.
#include "codegen/gradient/nest/ownership.h"

#include <map>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/integers.h"
#include "codegen/analysis/overlap.h"

namespace tile::gradient {
namespace {

using enum OpKind;

// origin + the sum of stride * lane.
struct Subscript {
  Affine origin;
  std::map<int64_t, int64_t> strides;  // By dimension of the tile.
  bool is_linear = true;
};

// An index lies in its tensor, so nothing in it has wrapped.
void add_terms(Subscript& sum, Value* x, int64_t factor, const Ints& dims, int depth = 16) {
  const Op* op = x->op;
  const auto add = [&](size_t i, int64_t times) {
    add_terms(sum, op->operand(i), factor * times, dims, depth - 1);
  };
  const auto small = [&](size_t i) {
    const auto number = constant_int(op->operand(i));
    return number && std::abs(*number) < (1 << 24) && std::abs(factor) < (1 << 24) ? *number : 0;
  };
  if (const auto number = constant_int(x); number && Integers::can_scale(*number, factor)) {
    sum.origin = sum.origin + *number * factor;
  } else if (op && depth > 0 && op->is(Add, Sub)) {
    add(0, 1);
    add(1, op->is(Add) ? 1 : -1);
  } else if (op && depth > 0 && op->is(Mul) && (small(0) != 0 || small(1) != 0)) {
    small(1) != 0 ? add(0, small(1)) : add(1, small(0));
  } else if (op && op->is(Cast) && is_index_dtype(x->dtype()) &&
             is_index_dtype(op->operand(0)->dtype())) {
    add(0, 1);
  } else if (op && op->is(Arrange)) {
    Ints inner(op->operand(0)->type.rank(), -1);
    for (size_t i = 0; i < dims.size(); ++i) {
      if (const int64_t from = op->attributes.ints("dims")[i]; from >= 0) inner[from] = dims[i];
    }
    add_terms(sum, op->operand(0), factor, inner, depth);
  } else if (op && op->is(Iota)) {
    if (dims[0] >= 0) sum.strides[dims[0]] += factor;
  } else if (x->type.is_scalar()) {
    Affine term;
    term.terms.emplace_back(x, factor);
    sum.origin = sum.origin + term;
  } else {
    sum.is_linear = false;
  }
}

Subscript subscript_of(Op* access, int64_t tensor_dim) {
  Subscript subscript;
  Value* index = indices_of(access)[tensor_dim];
  add_terms(subscript, index, 1, ascending(index->type.rank()));
  if (is_box_access(access)) {
    const BoxAccess box{access};
    const int64_t dim = box.dim_along(tensor_dim);
    if (dim < box.rank() && box.value()->type.shape[dim].is_axis()) subscript.strides[dim] = 1;
  }
  if (constant_int(TensorOp(access->operand(0)).stride(tensor_dim)) == 0)
    subscript.is_linear = false;
  return subscript;
}

std::optional<int64_t> upper_bound(const Value* count) {
  const Op* least = count->defined_by(Min);
  if (!least) return constant_int(count);
  const auto first = upper_bound(least->operand(0));
  return first ? first : upper_bound(least->operand(1));
}

std::optional<int64_t> most_lanes(Op* access, int64_t dim) {
  return is_box_access(access) ? upper_bound(BoxAccess{access}.count(dim)) : std::nullopt;
}

// An unknown part of an index: a term, a lane, or a loop's index together with its lanes.
struct Digit {
  int64_t pace;
  std::optional<int64_t> range;
  Value* term = nullptr;
  int64_t dim = -1;
};

class Reader {
 public:
  Reader(Op* access, const Ops& given) : access_(access), type_(value_of_access(access)->type) {
    for (Op* loop : given) known_.insert(ForOp{loop}.index());
  }

  Ownership read(const Ints& tensor_dims) {
    for (size_t before = SIZE_MAX; before != known_.size() + lanes_.size();) {
      before = known_.size() + lanes_.size();
      for (const int64_t dim : tensor_dims) read(subscript_of(access_, dim));
      undo_divisions();
    }
    const auto is_told = [&](Op* op) {
      const ForOp loop{op};
      return known_.contains(loop.index()) ||
             are_equal(Affine::of(loop.end()), Affine::of(loop.begin()) + 1);
    };
    return {filtered(loops_around(access_), is_told), lanes_};
  }

 private:
  bool is_known(const Value* value) const {
    const auto sources = [&](const Value* x) {
      return x->op && !known_.contains(x) && !is_uniform(x) ? all_operands(x->op) : Values{};
    };
    return std::ranges::all_of(walk_back({value}, sources), [&](const Value* x) {
      return known_.contains(x) || (x->op && !has_effect(x->op, kWrites)) || is_uniform(x);
    });
  }

  std::optional<Digit> digit_of(Value* term, int64_t pace, Subscript& rest) const {
    if (!is_loop_index(term)) {
      const Op* rest_of = term->defined_by(Mod);
      return Digit{std::abs(pace), rest_of ? constant_int(rest_of->operand(1)) : std::nullopt,
                   term};
    }
    const ForOp loop{definer_of(term)};
    if (!is_known(loop.begin())) return std::nullopt;
    const Affine extent = Affine::of(loop.end()) - Affine::of(loop.begin());
    Digit digit{std::abs(pace), std::nullopt, term};
    const int64_t dim = dim_with(type_, axis_of(loop.op));
    int64_t step = constant_int(loop.step()).value_or(1);
    if (const auto lane = rest.strides.find(dim);
        lane != rest.strides.end() && lane->second == pace) {
      rest.strides.erase(lane);
      digit.dim = dim;
      step = 1;
    }
    digit.pace *= step;
    if (extent.is_constant()) digit.range = ceil_div(extent.constant, step);
    return digit;
  }

  // A position in `hl.tile(outer.begin, outer.end)` tells the outer tile too.
  void learn_outer_tile(Value* term, const Subscript& subscript) {
    if (!is_loop_index(term)) return;
    const ForOp inner{definer_of(term)};
    const auto is_its_lane = [&](const auto& lane) {
      return lane.first == dim_with(type_, axis_of(inner.op)) &&
             lane.second == subscript.origin.coefficient(term);
    };
    if (!is_loop_index(inner.begin()) || !std::ranges::all_of(subscript.strides, is_its_lane))
      return;
    const ForOp outer{definer_of(inner.begin())};
    const Affine extent = Affine::of(inner.end()) - Affine::of(inner.begin());
    if (is_known(outer.begin()) && provably_at_most(extent, Affine::of(outer.step())))
      known_.insert(outer.index());
  }

  void read(Subscript subscript) {
    if (!subscript.is_linear) return;
    std::vector<Digit> digits;
    const auto unknown =
        filtered(subscript.origin.terms, [&](const auto& term) { return !is_known(term.first); });
    if (unknown.size() == 1 && subscript.strides.size() <= 1)
      learn_outer_tile(unknown[0].first, subscript);
    for (const auto& [term, pace] : subscript.origin.terms) {
      if (is_known(term)) continue;
      const auto digit = digit_of(term, pace, subscript);
      if (!digit) return;
      digits.push_back(*digit);
    }
    for (const auto& [dim, stride] : subscript.strides) {
      const auto count = most_lanes(access_, dim);
      if (stride != 0 && !contains(lanes_, dim))
        digits.push_back({std::abs(stride), count, nullptr, dim});
    }
    std::ranges::stable_sort(digits, {}, &Digit::pace);
    double reach = 0;
    for (const Digit& digit : digits) {
      if (static_cast<double>(digit.pace) <= reach) return;
      reach += digit.range ? static_cast<double>(digit.pace) * static_cast<double>(*digit.range - 1)
                           : kInfinity;
    }
    for (const Digit& digit : digits) {
      if (digit.term) known_.insert(digit.term);
      if (digit.dim >= 0 && !contains(lanes_, digit.dim)) lanes_.push_back(digit.dim);
    }
  }

  // A quotient tells a number if its remainder is known too, or it counts the trips of a loop.
  void undo_divisions() {
    const ValueSet known = known_;
    for (const Value* value : known) {
      const Op* quotient = value->defined_by(FloorDiv);
      if (!quotient) continue;
      const auto is_remainder = [&](const Value* x) {
        return x->defined_by(Mod) && x->op->operands == quotient->operands;
      };
      if (std::ranges::any_of(known, is_remainder) && is_known(quotient->operand(1)))
        known_.insert(quotient->operand(0));
      for (Op* op : loops_around(access_)) {
        const ForOp loop{op};
        const Affine offset = Affine::of(loop.index()) - Affine::of(loop.begin());
        if (are_equal(quotient->operand(1), loop.step()) && is_known(loop.begin()) &&
            are_equal(Affine::of(quotient->operand(0)), offset)) {
          known_.insert(loop.index());
        }
      }
    }
  }

  Op* access_;
  Type type_;
  ValueSet known_;
  Ints lanes_;
};

bool agree_along(Op* a, Op* b, int64_t tensor_dim) {
  const auto by_axis = [&](Op* access, const Subscript& subscript) {
    return mapped(subscript.strides, [&](const auto& lane) {
      const int64_t axis = value_of_access(access)->type.shape[lane.first].axis;
      const bool is_tiled = contains(loops_around(access), axis, axis_of);
      return std::tuple(axis, lane.second,
                        is_tiled ? std::nullopt : most_lanes(access, lane.first));
    });
  };
  const Subscript first = subscript_of(a, tensor_dim);
  const Subscript second = subscript_of(b, tensor_dim);
  return first.is_linear && second.is_linear && are_equal(first.origin, second.origin) &&
         by_axis(a, first) == by_axis(b, second);
}

}  // namespace

Values indices_of(Op* access) {
  const int64_t rank = TensorOp(access->operand(0)).rank();
  return mapped(ascending(rank), [&](int64_t dim) {
    return is_box_access(access) ? BoxAccess{access}.origin(dim) : IndexedAccess{access}.index(dim);
  });
}

bool Ownership::has_all(const Ops& others) const {
  return std::ranges::all_of(others, [&](Op* loop) { return contains(loops, loop); });
}

Ownership ownership_of(const Ops& accesses, const Ops& given) {
  Op* first = accesses.at(0);
  const Ints shared = filtered(ascending(TensorOp(first->operand(0)).rank()), [&](int64_t dim) {
    return std::ranges::all_of(accesses, [&](Op* other) {
      return other == first ||
             (other->operand(0) == first->operand(0) && agree_along(first, other, dim));
    });
  });
  return Reader(first, given).read(shared);
}

Ints colliding_dims(Op* access) {
  const Type& type = value_of_access(access)->type;
  const Ints told = ownership_of({access}, loops_around(access)).lanes;
  return filtered(ascending(type.rank()),
                  [&](int64_t dim) { return type.shape[dim].is_axis() && !contains(told, dim); });
}

bool never_repeats(Op* access) {
  const Ops loops = loops_around(access);
  return ownership_of({access}, filtered(loops, is_grid_loop)).has_all(loops);
}

bool follow(const Values& values, Op* loop) {
  const auto sources = [](const Value* x) {
    Op* op = definer_of(x);
    if (is_loop_index(x)) return Values{ForOp{op}.begin()};
    Values all = direct_sources(x);
    if (op->is(For) && x->op) {
      all.insert(all.end(), {ForOp{op}.begin(), ForOp{op}.end()});
      if (ForOp{op}.is_while()) all.push_back(op->result());
    }
    return all;
  };
  return walk_back({values.begin(), values.end()}, sources).contains(ForOp{loop}.index());
}

namespace {

// In each dimension but one, which may be -1.
bool spans_tensor(Op* access, int64_t but, const WholeRange& range,
                  const std::function<bool(Value*, Value*)>& are_same) {
  if (!is_box_access(access) || BoxAccess{access}.mask()) return false;
  const BoxAccess box{access};
  Block scratch;
  Builder b(scratch);
  const auto same = [&](Value* x, Value* y) {
    return are_equal(x, y) || (is_uniform(x) && is_uniform(y) && are_same(x, y));
  };
  Values seen;
  const auto spans = [&](int64_t tensor_dim) {
    if (tensor_dim == but) return true;
    Value* origin = box.origin(tensor_dim);
    Value* size = box.tensor().size(tensor_dim);
    const int64_t dim = box.dim_along(tensor_dim);
    Value* count = dim < box.rank() ? box.count(dim) : b.integer(1);
    if (constant_int(origin) == 0) return same(count, size);
    if (!is_loop_index(origin) || contains(seen, origin)) return false;
    seen.push_back(origin);
    const ForOp loop{definer_of(origin)};
    const auto [begin, end] = range(loop);
    const bool is_unit = constant_int(loop.step()) == 1 && constant_int(count) == 1;
    return (is_unit || is_live_lanes(count, loop, end)) && same(begin, b.integer(0)) &&
           same(end, size);
  };
  return std::ranges::all_of(ascending(box.tensor().rank()), spans) &&
         std::ranges::all_of(ascending(box.rank()), [&](int64_t dim) {
           return box.dims()[dim] >= 0 || constant_int(box.count(dim)) == 1;
         });
}

// Whether the boxes lie end to end along a dimension, from its first element to its last.
bool fill_dimension(const Ops& boxes, int64_t tensor_dim) {
  std::vector<std::pair<int64_t, int64_t>> pieces;
  for (Op* op : boxes) {
    const BoxAccess box{op};
    const int64_t dim = box.dim_along(tensor_dim);
    const auto origin = constant_int(box.origin(tensor_dim));
    const auto count = dim < box.rank() ? constant_int(box.count(dim)) : 1;
    if (!origin || !count) return false;
    pieces.emplace_back(*origin, *count);
  }
  std::ranges::sort(pieces);
  int64_t end = 0;
  for (const auto& [origin, count] : pieces) {
    if (origin != std::exchange(end, origin + count)) return false;
  }
  return constant_int(BoxAccess{boxes[0]}.tensor().size(tensor_dim)) == end;
}

}  // namespace

bool span_tensor(const Ops& accesses, const WholeRange& range,
                 const std::function<bool(Value*, Value*)>& are_same) {
  const auto is_box_of_it = [&](const Op* op) {
    return is_box_access(op) && op->operand(0) == accesses[0]->operand(0);
  };
  const auto span_all_but = [&](int64_t dim) {
    return (dim < 0 ? accesses.size() == 1 : fill_dimension(accesses, dim)) &&
           std::ranges::all_of(accesses,
                               [&](Op* op) { return spans_tensor(op, dim, range, are_same); });
  };
  return std::ranges::all_of(accesses, is_box_of_it) &&
         (span_all_but(-1) ||
          std::ranges::any_of(ascending(TensorOp(accesses[0]->operand(0)).rank()), span_all_but));
}

}  // namespace tile::gradient
