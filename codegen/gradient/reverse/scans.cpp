// A scan is y[i] = f(y[i - 1], x[i]). The whole adjoint of y[i] is its own, plus that of y[i + 1]
// times the Jacobian of f by its first operand. That is a linear recurrence, and so a scan in the
// other direction, of pairs of a matrix and a vector. A fold is the last lane of a scan.
#include "codegen/gradient/reverse/scans.h"

#include "codegen/gradient/reverse/sweep.h"
#include "codegen/ir/lane_moves.h"

namespace tile::gradient {
namespace {

using enum OpKind;

// Along one dimension of tiles of one shape, in one direction.
struct Line {
  Builder& b;
  Shape shape;
  int64_t dim;
  Value* count;
  bool is_reverse;

  Line backwards() const { return {b, shape, dim, count, !is_reverse}; }
  Expr lane() const { return {&b, lane_indices(b, shape, dim, count->dtype())}; }
  Expr has_previous() const { return is_reverse ? lane() + 1 < Expr{&b, count} : lane() > 0; }
  Expr previous(Value* tile) const {
    return {&b, pick_along(b, tile, dim, (lane() + (is_reverse ? 1 : -1)).value, shape)};
  }

  using Combine = std::function<Values(Builder&, const Values& earlier, const Values& later)>;
  Values scan(const Values& tiles, const Combine& combine, Attributes attributes = {}) const {
    attributes.set("dim", dim);
    attributes.set("reverse", int64_t{is_reverse});
    Values operands = tiles;
    operands.push_back(count);
    Op* op =
        b.create(AssociativeScan, operands, mapped(tiles, &Value::type), std::move(attributes));
    Builder inner(op->add_block(), b.location);
    const auto add_argument = [&](const Value* x) { return inner.block().add_argument(x->type); };
    const Values earlier = mapped(tiles, add_argument);
    inner.create(Yield, combine(inner, earlier, mapped(tiles, add_argument)));
    return op->result_values();
  }

  // The lanes past the count must not change the result.
  Value* cumulate(Value* tile, OpKind kind) const {
    const auto combine = [&](Builder& at, const Values& x, const Values& y) {
      return Values{at.apply(kind, {x[0], y[0]})};
    };
    const Attributes fill{{"dim", dim}, {"fill", kind == Mul ? 1.0 : 0.0}};
    return scan({b.value(Mask, {tile, count}, tile->type, fill)}, combine,
                {{"combine", std::string(name_of(kind))}})[0];
  }
};

// Solves z[i] = matrix[i] * z[i - 1] + vector[i]. The matrix is in row-major order.
Values solve(const Line& line, Values matrix, const Values& vector) {
  const size_t n = vector.size();
  const auto compose = [&](Builder& b, const Values& first, const Values& second) {
    Values both;
    for (size_t k = 0; k < first.size(); ++k) {
      const bool is_vector = k >= n * n;
      const size_t row = is_vector ? k - n * n : k / n;
      Value* sum = is_vector ? second[k] : nullptr;
      for (size_t j = 0; j < n; ++j) {
        Value* term = b.mul(second[row * n + j], first[is_vector ? n * n + j : j * n + k % n]);
        sum = sum ? b.add(sum, term) : term;
      }
      both.push_back(sum);
    }
    return both;
  };
  matrix.insert(matrix.end(), vector.begin(), vector.end());
  const Values all = line.scan(matrix, compose);
  return {all.end() - static_cast<int64_t>(n), all.end()};
}

}  // namespace

Expr product_of_others(Builder& b, Value* tile, int64_t dim, int64_t count) {
  const auto before = [&](const Line& line) {
    return select(line.has_previous(), line.previous(line.cumulate(tile, Mul)), 1);
  };
  const Line line{b, tile->type.shape, dim, b.integer(count), false};
  const Expr left = before(line);
  return left * before(line.backwards());
}

Adjoints Sweep::through_combine(Builder& b, const Op* op, const Values& arguments, Adjoints seeds) {
  for (size_t i = 0; i < arguments.size(); ++i) primal_.set(op->body().argument(i), arguments[i]);
  replay(b, op->body());
  go_back(b, op->body(), seeds);
  return seeds;
}

void Sweep::through_scan(Builder& b, const Op* op, Adjoints& adjoints) {
  const size_t tiles = op->results.size();
  const Ints active = filtered(ascending(static_cast<int64_t>(tiles)),
                               [&](int64_t i) { return is_active(op->result(i)); });
  const auto given = mapped(active, [&](int64_t i) { return adjoints.take(op->result(i)); });
  if (std::ranges::none_of(given, &std::optional<Adjoint>::has_value)) return;
  const int64_t dim = op->attributes.integer("dim");
  const Line line{b, op->result()->type.shape, dim, primal_(op->operand(tiles)),
                  op->attributes.flag("reverse")};
  const bool has_f64 = contains(op->result_values(), DType::F64, &Value::dtype);
  const Type type = op->result()->type.with(has_f64 ? DType::F64 : DType::F32);

  Conditions live{{line.count, {dim}}};
  for (const Condition& each :
       (*std::ranges::find_if(given, &std::optional<Adjoint>::has_value))->live) {
    const auto has_it = [&](const std::optional<Adjoint>& d) {
      return !d || contains(d->live, each);
    };
    if (!each.follows(dim) && std::ranges::all_of(given, has_it)) live.push_back(each);
  }
  Values own = mapped(given, [&](const std::optional<Adjoint>& d) {
    return d ? d->plain(b, type.dtype, [&](const Condition& each) { return !contains(live, each); })
             : filled(b, type, 0);
  });
  const bool has_gaps = op->operands.size() > tiles + 1;
  const Expr is_live{&b, has_gaps ? primal_(op->operands.back()) : b.boolean(true)};
  if (op->attributes.has("combine") && op->attributes.text("combine") == "add") {
    Value* sums = line.backwards().cumulate(select(is_live, {&b, own[0]}, 0).value, Add);
    return give(b, adjoints, op->operand(0),
                Adjoint{sums, nullptr, live}.where(conditions_of(is_live.value)));
  }

  ValueMap copies = primal_;
  Op* again = clone(b, op, copies);
  Values running = again->result_values();
  if (op->is(Fold)) {
    again->kind = AssociativeScan;
    for (Value*& each : own) {
      Value* first = pick_along(b, each, dim, b.integer(0), line.shape);
      each = select(equal(line.lane() + 1, {&b, line.count}), {&b, first}, 0).value;
    }
  }
  // A lane in a gap passes on what came before it.
  Expr combines = line.has_previous() & is_live;
  if (has_gaps)
    combines = combines & (line.previous(line.cumulate(is_live.to(DType::F32).value, Add)) > 0);
  Values arguments = mapped(running, [&](Value* y) { return line.previous(y).value; });
  for (size_t i = 0; i < tiles; ++i) arguments.push_back(primal_(op->operand(i)));

  const size_t n = active.size();
  const Line back = line.backwards();
  Values matrix(n * n);
  for (size_t column = 0; column < n; ++column) {
    Adjoints seed;
    give(b, seed, yielded_for(op->result(active[column])), {filled(b, type, 1)});
    Adjoints slopes = through_combine(b, op, arguments, seed);
    for (size_t row = 0; row < n; ++row) {
      const auto slope = slopes.take(op->body().argument(active[row]));
      const Expr here =
          select(combines, {&b, slope ? slope->plain(b, type.dtype) : filled(b, type, 0)},
                 select(is_live, 0, Expr{&b, b.real(row == column ? 1 : 0, type.dtype)}));
      matrix[row * n + column] = select(back.has_previous(), back.previous(here.value), 0).value;
    }
  }
  const Values whole = solve(back, matrix, own);

  Adjoints seeds;
  for (size_t i = 0; i < n; ++i) {
    const Adjoint d{whole[i], nullptr, live};
    give(b, seeds, yielded_for(op->result(active[i])),
         d.where(conditions_of(combines.value, true)));
    give(b, adjoints, op->operand(active[i]),
         d.where(conditions_of((is_live & ~combines).value, true)));
  }
  Adjoints found = through_combine(b, op, arguments, seeds);
  for (Value* value : found.values()) {
    const bool is_argument = value->owner == &op->body();
    if (is_argument && static_cast<size_t>(value->index()) < tiles) continue;
    give(b, adjoints, is_argument ? op->operand(value->index() - tiles) : value,
         found.take(value).value());
  }
}

}  // namespace tile::gradient
