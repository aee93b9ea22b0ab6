// Computes one vector of a tile, through all that is fused into it.
#pragma once

#include <map>
#include <set>
#include <tuple>

#include "codegen/cpu/lower/frame.h"

namespace tile::cpu {

// Lanes of a tile: `width` of them along `dim`, from `at` on, where at[dim] is a multiple of the
// width. With no dim, one lane.
struct Point {
  Values at;
  int dim = -1;
  int64_t width = 1;

  bool is_vector() const { return dim >= 0; }
  Shape shape() const { return is_vector() ? Shape{width} : Shape{}; }
};

// What a loop without masks takes for granted. All are defined before the loop.
struct Assumptions {
  Values counts;  // No lane of the vector reaches one of these.
  Values conditions;
};

// Results are scalars where every lane is the same.
class Evaluator {
 public:
  // `row`, if any, stands before the innermost loop and computes what does not change in it. With
  // `assumed`, bounds are noted there and give no masks.
  Evaluator(const Frame& frame, Builder& builder, Evaluator* row = nullptr,
            Assumptions* assumed = nullptr)
      : frame(frame), b(builder), row_(row), assumed_(assumed) {}

  Value* evaluate(const Value* value, const Point& point);
  // The result of the op, whether or not it is fused. An access leaves out lanes not in `active`.
  Value* compute(Op* op, const Point& point, Value* active = nullptr);

  // Computes every tile of this block, fused or not.
  void inline_block(const Block& block) { inlined_ = &block; }
  void substitute(const Value* tile, const Point& point, Value* vector) {
    known_[{tile, point.at, point.dim}] = vector;
  }

  // Whether each lane's coordinate along `dim` is below `count`, an index of at most 2^31.
  Value* below(const Point& point, int dim, Value* count);
  Value* load(const View& view, const Point& point, Value* mask = nullptr);
  void store(const View& view, const Point& point, Value* value, Value* mask = nullptr);
  // A gather, scatter or atomic; gives its result, if any.
  Value* access_indexed(IndexedAccess access, const Point& point, Value* active);

  // Prefetches what the tile would load for the point, which may lie outside it: in this trip of
  // the loop around each load, or in the next. Only lanes that are consecutive in memory count.
  enum class Trip : uint8_t { This, Next };
  void anticipate(const Value* tile, const Point& point, Trip trip);

  // Where to compute what does not change in the innermost loop.
  Builder& outside() { return row_ ? row_->b : b; }
  // For a condition from there: true, in a loop that runs only if it holds.
  Value* assume(Value* condition);

  const Frame& frame;
  Builder& b;

 private:
  Value* pick(const Op* op, const Point& point);
  Value* inside(const View& view, const Point& point, Value* mask);
  Value* lane_offsets(const View& view, const Point& point);
  void prefetch_box(const View& view, const Point& point, Trip trip);
  Point source_of(const Op* arrange, const Point& point);

  Evaluator* row_;
  Assumptions* assumed_;
  const Block* inlined_ = nullptr;
  std::map<std::tuple<const Value*, Values, int>, Value*> known_;
  std::set<const Value*> anticipated_;
};

// 0, 1, 2...
Value* lane_numbers(Builder& b, DType dtype, int64_t width);

}  // namespace tile::cpu
