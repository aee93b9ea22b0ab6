#include "codegen/cpu/lower/loops.h"

#include <span>

namespace tile::cpu {
namespace {

// Independent partial results hide the latency of each step of a fold.
constexpr int64_t kAccumulators = 4;

// Updates the accumulators of one vector of an unrolled loop.
using Step = std::function<void(Evaluator&, const Point&, Value* active, std::span<Value*>)>;

Value* end_without_masks(Builder& b, const Assumptions& assumed, Value* extent, int64_t step) {
  for (Value* count : assumed.counts) extent = b.min(extent, count);
  for (Value* condition : assumed.conditions) extent = b.select(condition, extent, index(b, 0));
  return round_down(b, extent, step);
}

Values sweep_with(const Frame& frame, Builder& b, const Row& row, int64_t unroll,
                  Values accumulators, const Step& step) {
  const int64_t width = row.width > 0 ? row.width : frame.width_for(row.size);
  const int64_t each = std::ssize(accumulators) / unroll;
  Value* done = index(b, 0);
  Builder before = Builder::before(done->op);
  Evaluator invariant(frame, before);

  const auto loop = [&](int64_t vectors, Assumptions* assumed) {
    const auto body = [&](Builder& inside, Value* first, Values carried) {
      Evaluator evaluator(frame, inside, &invariant, assumed);
      for (int64_t i = 0; i < vectors; ++i) {
        Point point{row.at, row.dim, width};
        point.at[row.dim] = inside.add(first, i * width);
        Value* active = evaluator.below(point, row.dim, row.extent);
        step(evaluator, point, active, std::span(carried).subspan(i * each, each));
      }
      return carried;
    };
    Op* op = b.loop(done, row.extent, index(b, vectors * width), accumulators, body);
    accumulators = op->result_values();
    return op;
  };

  if (row.size >= width) {
    Assumptions assumed;
    Op* unmasked = loop(unroll, &assumed);
    done = unmasked->operands[1] = end_without_masks(before, assumed, row.extent, unroll * width);
  }
  if (!constant_int(done) || constant_int(done) != constant_int(row.extent)) loop(1, nullptr);
  return accumulators;
}

void nest(Builder& b, const Values& extents, int skipped, Values at,
          const std::function<void(Builder&, const Values&)>& body) {
  if (at.size() == extents.size()) return body(b, at);
  Value* end = std::ssize(at) == skipped ? index(b, 1) : extents[at.size()];
  repeat(b, index(b, 0), end, 1, [&](Builder& inside, Value* coordinate) {
    at.push_back(coordinate);
    nest(inside, extents, skipped, at, body);
  });
}

}  // namespace

void for_each_row(Builder& b, const Values& extents, int skipped,
                  const std::function<void(Builder&, const Values&)>& body) {
  nest(b, extents, skipped, {}, body);
}

void sweep(const Frame& frame, Builder& b, const Row& row, const Visit& visit) {
  sweep_with(frame, b, row, 1, {},
             [&](Evaluator& evaluator, const Point& point, Value* active, std::span<Value*>) {
               visit(evaluator, point, active);
             });
}

Values fold_rows(const Frame& frame, Builder& b, const std::vector<Row>& rows, DType dtype,
                 OpKind combine, const Fold& fold) {
  const Row& first = rows[0];
  const int64_t width = frame.width_for(first.size);
  const auto count = std::ssize(rows);
  const int64_t unroll = count == 1 && first.size >= 2 * kAccumulators * width ? kAccumulators : 1;
  const auto step = [&](Evaluator& evaluator, const Point& point, Value* active,
                        std::span<Value*> so_far) {
    for (int64_t i = 0; i < count; ++i) {
      Point place{rows[i].at, point.dim, width};
      place.at[point.dim] = point.at[point.dim];
      so_far[i] = evaluator.b.select(active, fold(evaluator, place, so_far[i]), so_far[i]);
    }
  };
  Value* identity = b.constant(identity_of(combine, dtype), vector_of(dtype, width));
  Values parts = sweep_with(frame, b, first, unroll, Values(unroll * count, identity), step);
  for (int64_t half = unroll / 2; half > 0; half /= 2) {
    for (int64_t i = 0; i < half; ++i) parts[i] = b.apply(combine, {parts[i], parts[i + half]});
  }
  parts.resize(count);
  return fold_lanes(b, combine, parts);
}

void for_each_point(const Frame& frame, Builder& b, const Shape& shape, const Values& extents,
                    int dim, const Visit& visit) {
  for_each_row(b, extents, dim, [&](Builder& inside, const Values& at) {
    if (dim >= 0) return sweep(frame, inside, {at, dim, shape[dim].size, extents[dim]}, visit);
    Evaluator evaluator(frame, inside);
    visit(evaluator, {at}, inside.boolean(true));
  });
}

void copy_tile(const Frame& frame, Builder& b, const Value* tile, const Values& extents,
               const View& to) {
  for_each_point(frame, b, to.shape, extents, to.fastest_dim(),
                 [&](Evaluator& evaluator, const Point& point, Value*) {
                   evaluator.store(to, point, evaluator.evaluate(tile, point));
                 });
}

}  // namespace tile::cpu
