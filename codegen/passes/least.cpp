// The least k of n lanes, by a bitonic network. Runs of k lanes are sorted. Then, for as long as
// there are several, each run of the first half meets one of the second, backwards:
//
//   1 4 6 9 | 2 3 7 8    ->    min(1 4 6 9, 8 7 3 2) = 1 4 3 2    ->    1 2 3 4
//
// The lesser lanes rise and then fall, so log k steps sort them. That is n log² k work, and a whole
// sort is the case of one run. Every exchange moves the lesser lane down, so the network serves any
// length: a partner past the end would never move. Every index is a constant, so that a GPU needs
// only registers and shuffles for most steps.
#include "codegen/passes/least.h"

#include <bit>

namespace tile {
namespace {

class Network {
 public:
  Network(LeastOp least, int64_t most_unrolled)
      : least_(least),
        dim_(least.dim()),
        run_(next_power_of_two(length(least.best()))),
        most_unrolled_(most_unrolled) {}

  Values build(Builder& b) const {
    Values ranks = sort_runs(b, least_.ranks());
    while (length(ranks) > run_) {
      const int64_t half = next_power_of_two(length(ranks)) / 2;
      ranks = merge(b, ranks, ranks, half, half);
    }
    const Values best = least_.best();
    if (!std::ranges::all_of(best, is_constant)) ranks = merge(b, best, ranks, 0, run_);
    return window(b, ranks, lanes(b, length(best)));
  }

 private:
  int64_t length(const Values& tiles) const { return tiles[0]->type.size(dim_); }

  Expr lanes(Builder& b, int64_t count) const {
    Shape shape = least_.op->result()->type.shape;
    shape[dim_] = count;
    return {&b, lane_indices(b, shape, dim_, DType::I32)};
  }

  Values moved(const Values& tiles, Expr index) const {
    return mapped(tiles, [&](Value* tile) {
      return pick_along(*index.builder, tile, dim_, index.value, index.value->type.shape);
    });
  }

  // With the greatest rank for the lanes past the end.
  Values padded(Builder& b, const Values& tiles, Expr index) const {
    const Values last = mapped(tiles, [&](const Value* tile) {
      return b.constant(identity_of(OpKind::Min, tile->dtype()), Type::scalar(tile->dtype()));
    });
    return chosen(index < length(tiles), moved(tiles, index), last);
  }

  Values window(Builder& b, const Values& tiles, Expr first_lanes) const {
    return first_lanes.value->type.size(dim_) == length(tiles) ? tiles
                                                               : padded(b, tiles, first_lanes);
  }

  // In each run of 2 * `reach` lanes, the first half meets the second, which may be backwards.
  Values exchange(Builder& b, const Values& own, int64_t reach, bool backwards) const {
    const Expr here = lanes(b, length(own));
    const Expr partner = here ^ (backwards ? 2 * reach - 1 : reach);
    const Values other = moved(own, partner);
    Expr swaps = precedes(b, other, own) ^ differs(here & reach, 0);
    if (length(own) % (2 * reach) != 0) swaps = swaps & (partner < length(own));
    return chosen(swaps, other, own);
  }

  // At each level, sorted runs become twice as long. As a loop, it has each step's code once.
  Values sort_runs(Builder& b, Values ranks) const {
    const int64_t longest = std::min(run_, next_power_of_two(length(ranks)));
    const int64_t levels = std::countr_zero(static_cast<uint64_t>(longest));
    const auto climb = [&](Builder& at, Value* level, Values own) {
      for (int64_t bit = levels - 1; bit >= 0; --bit) {
        own = exchange_if(equal(Expr{&at, level}, bit), own, int64_t{1} << bit, true);
        if (bit + 1 < levels)
          own = exchange_if(bit < Expr{&at, level}, own, int64_t{1} << bit, false);
      }
      return own;
    };
    if (levels * (levels + 1) / 2 * ranks[0]->type.elements() > most_unrolled_)
      return b.loop(b.integer(0), b.integer(levels), b.integer(1), ranks, climb)->result_values();
    for (int64_t level = 0; level < levels; ++level) ranks = climb(b, b.integer(level), ranks);
    return ranks;
  }

  Values exchange_if(Expr test, const Values& own, int64_t reach, bool backwards) const {
    const auto then = [&](Builder& at) { return exchange(at, own, reach, backwards); };
    if (const auto known = test.known()) return *known != 0 ? then(*test.builder) : own;
    return test.builder->branch(test.value, then, [&](Builder&) { return own; })->result_values();
  }

  // The first `count` lanes of `first`, with as many of `second` from `start` on.
  Values merge(Builder& b, const Values& first, const Values& second, int64_t start,
               int64_t count) const {
    const Expr here = lanes(b, count);
    const Values low = window(b, first, here);
    const Expr from = (here ^ (run_ - 1)) + start;
    const Values high =
        start + count <= length(second) ? moved(second, from) : padded(b, second, from);
    Values ranks = chosen(precedes(b, high, low), high, low);
    for (int64_t reach = run_ / 2; reach > 0; reach /= 2) ranks = exchange(b, ranks, reach, false);
    return ranks;
  }

  LeastOp least_;
  int64_t dim_;
  int64_t run_;
  int64_t most_unrolled_;
};

Value* packed(Builder& b, const Values& rank) {
  const Expr low = (Expr{&b, rank[1]} ^ INT32_MIN).to(DType::I64) & int64_t{UINT32_MAX};
  return ((Expr{&b, rank[0]}.to(DType::I64) << 32) | low).value;
}

}  // namespace

void pack_ranks(Function& function) {
  for (Op* op : find_all(*function.body, OpKind::Least)) {
    if (op->results.size() != 2 || op->result()->dtype() != DType::I32) continue;
    Builder b = Builder::before(op);
    const Values operands{packed(b, LeastOp{op}.ranks()), packed(b, LeastOp{op}.best())};
    const Expr least{&b, b.value(OpKind::Least, operands, operands[1]->type, op->attributes)};
    replace_op(op, {(least >> 32).to(DType::I32).value, (least.to(DType::I32) ^ INT32_MIN).value});
  }
}

void expand_least(Function& function, int64_t most_unrolled) {
  for (Op* op : find_all(*function.body, OpKind::Least)) {
    Builder b = Builder::before(op);
    replace_op(op, Network({op}, most_unrolled).build(b));
  }
}

Op* carried_least(ForOp loop, size_t i, const Uses& uses) {
  Op* op = loop.yielded(i)->defined_by(OpKind::Least);
  if (!op || i + op->results.size() > loop.carried_count()) return nullptr;
  for (size_t k = 0; k < op->results.size(); ++k) {
    Value* best = loop.carried(i + k);
    if (LeastOp{op}.best()[k] != best || !uses.only(best) || !is_constant(loop.initial(i + k)) ||
        loop.yielded(i + k) != op->result(k) || !uses.only(op->result(k))) {
      return nullptr;
    }
  }
  return op;
}

Values least_of_parts(Builder& b, const Values& parts, int64_t dim) {
  Shape shape = parts[0]->type.shape;
  const int64_t count = shape.back().size;
  shape.pop_back();
  Shape joined = shape;
  joined[dim].size *= count;
  const Expr lane{&b, lane_indices(b, joined, dim, DType::I32)};
  Values operands;
  Values best;
  for (Value* tile : parts) {
    Value* all = pick_along(b, tile, dim, (lane / count).value, joined);
    Builder before = Builder::before(all->op);
    all->op->operands.push_back((Expr{&before, lane.value} % count).value);
    operands.push_back(all);
    best.push_back(
        b.constant(identity_of(OpKind::Min, tile->dtype()), Type::tile(tile->dtype(), shape)));
  }
  operands.insert(operands.end(), best.begin(), best.end());
  return b.create(OpKind::Least, operands, mapped(best, &Value::type), {{"dim", dim}})
      ->result_values();
}

}  // namespace tile
