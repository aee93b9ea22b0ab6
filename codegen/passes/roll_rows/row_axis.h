#pragma once

#include <vector>

#include "codegen/ir/ir.h"

namespace tile {

// An axis to roll, with those that line up with it. A *row* is a value that runs along it. A *sink*
// is where rows end: a reduction, a `least` or a dot along the axis, a write, or an assert.
class RowAxis {
 public:
  RowAxis(const Function& function, int axis);

  const std::vector<int>& members() const { return members_; }
  // The most elements that a row has.
  int64_t size() const { return size_; }

  // The dimension of the value that runs along the axis, or -1.
  int dim_of(const Value* value) const;
  bool is_row(const Value* value) const { return dim_of(value) >= 0; }
  bool is_sink(const Op* op) const;
  // The loads and gathers that give the rows which the op uses.
  std::vector<Op*> reads_behind(const Op* op) const;

  // Whether the op can do its work on each chunk alone.
  bool works_by_chunks(const Op* op) const;
  // Whether each chunk of each row can be computed alone, and computed again at its sinks.
  bool can_roll() const;

 private:
  bool is_member(const Dim& dim) const;
  bool can_read_again(Op* read, Op* sink) const;

  const Function& function_;
  std::vector<int> members_;
  int64_t size_ = 0;
};

}  // namespace tile
