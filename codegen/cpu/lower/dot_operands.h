// Reads an operand of a dot as the words that its unit multiplies, straight from its tensors.
#pragma once

#include "codegen/cpu/lower/dot_units.h"
#include "codegen/cpu/lower/loops.h"

namespace tile::cpu {

// Rows, columns and their counts are in words here, except where said.
class DotOperand {
 public:
  // Takes a vector of words that starts at this row and column.
  using Sink = std::function<void(Builder&, Value* row, Value* column, Value* vector)>;

  // `side` is 0 for the left operand. `depth` counts the elements that are to be multiplied.
  DotOperand(const Frame& frame, const DotPlan& plan, const Op* dot, int side, Values batch,
             Value* depth);

  int64_t rows() const { return words_along(row_dim_); }
  int64_t columns() const { return words_along(row_dim_ + 1); }
  // An odd number of vectors, so that the rows of an array do not fight over the same cache sets.
  int64_t padded(int64_t size) const;
  bool is_transposed() const { return is_transposed_; }
  // The array that holds the operand's words already, if there is one.
  std::optional<Strip> in_place(Builder& b) const;

  void pack_rows(Builder& b, Value* begin, Value* end, Value* columns, const Sink& sink) const;
  // The sink may get rows up to the next multiple of a vector's width.
  void pack(Builder& b, Value* rows, Value* columns, const Sink& sink) const;

  // Prefetches one of `shares` parts of `count` rows from `first` on, all in elements. Where there
  // are more shares than it takes, the first ones do nothing: what comes early may be evicted.
  void anticipate(Builder& b, Value* first, int64_t count, Value* share, int64_t shares,
                  Evaluator::Trip trip) const;

 private:
  using LinesSink = std::function<void(Builder&, Value* position, const Values& vectors)>;

  Values at(Value* row, Value* column) const;
  int64_t words_along(int dim) const;
  Value* word_at(Evaluator& evaluator, Point point, Value* active) const;
  void read_lines(Builder& b, const Values& lines, int dim, Value* extent, int64_t width,
                  const LinesSink& sink) const;
  void pack_columns(Builder& b, Value* rows, Value* columns, const Sink& sink) const;

  const Frame& frame_;
  const DotPlan& plan_;
  const Value* tile_;
  const Value* folded_;
  Values batch_;
  Value* depth_;
  int row_dim_;
  int depth_dim_;
  bool is_transposed_;
};

}  // namespace tile::cpu
