// One lane of one access, as scalar arithmetic on unbounded integers.
//
// The model is a small function of its own, so that `Integers` can reason about tiles too. Each
// *leaf* of it is a `param` that stands for a param of the kernel, a loop's index, the lane's
// coordinate along one dimension, or any value whose arithmetic is not followed, such as a load.
// The loops, branches, counts and mask around the access become *conditions* on the leaves. In
//
//   for t in hl.tile(n):
//       hl.load(x, [t.index - 1], extra_mask=t.index > 0)
//
// the index is 64 g + lane - 1, given 0 <= g < cdiv(n, 64), 0 <= lane < min(n - 64 g, 64) and
// 0 < 64 g + lane.
#pragma once

#include <map>
#include <set>

#include "codegen/analysis/integers.h"
#include "codegen/program/checks/checks.h"

namespace tile::checks {

// A point of the program, and so what has been computed when it is reached.
struct Place {
  int depth = 0;            // How many of the grid, loops and branches around the access are open.
  std::set<int64_t> lanes;  // The dimensions of the access along which a value may vary.

  bool includes(const Place& other) const;
};

class LaneModel {
 public:
  // Something that holds wherever the access happens.
  struct Condition {
    Value* holds;
    std::optional<Affine> margin;  // If it is an inequality, what that says is 0 or more.
    int depth;                     // From this depth on it is given.
    bool bounds_counter = false;   // It comes from the range of a loop or of the lanes.
    bool only_refines = false;     // The loop has trips if its other conditions leave any.
  };

  struct Term {
    Place place;  // The first at which it is known.
    int latest_leaf = 0;
    bool has_data = false;  // It depends on a value that is not followed.
  };

  // `kernel` knows the values of the function itself.
  LaneModel(const Function& function, const Ints& block_sizes, Integers& kernel, Op* access);

  // The grid, then the loops and branches around the access.
  const std::vector<Op*>& nest() const { return nest_; }
  const std::vector<Condition>& conditions() const { return conditions_; }
  // Those along which the values that are not followed vary, of all that has been read so far.
  const std::set<int64_t>& data_lanes() const { return data_lanes_; }

  // What an operand of the access holds in this lane.
  Value* value(Value* operand);
  // What the user means by an index: as if its sums, products and casts did not wrap. If that is
  // inside a tensor, the two are equal.
  Value* index(int64_t tensor_dim);

  const Term& term(Value* value);
  bool is_known(Value* value, const Place& place) { return place.includes(term(value).place); }
  // The step of a loop's index or a lane's coordinate; null for anything else.
  Value* step_of(const Value* value) const;
  // The dtype of the kernel's value that a leaf stands for.
  DType dtype_of(const Value* leaf) const;

  // ---- New arithmetic. Equal expressions are one value. ----

  Integers& integers() { return integers_; }
  Value* constant(int64_t number, DType dtype = DType::I64);
  Value* make(OpKind kind, const Values& operands);
  Value* make(const Affine& sum);
  Value* negate(Value* test);
  // A constant, if that can be proved.
  Value* at_most(const Affine& a, const Affine& b);

  // ---- The way back ----

  // For a value that is known at depth 0.
  int64_t ask(const Host& host, Value* value) const;
  // Computes it at `depth`, as a scalar or a tile along `lanes` of the access.
  Value* emit(Builder& builder, Value* value, int depth, const std::set<int64_t>& lanes);
  const Shape& shape() const { return shape_; }

 private:
  // A value of the kernel, and for each of its dimensions that of the access, or -1.
  using Source = std::pair<Value*, Ints>;
  enum class Reading : uint8_t { AsComputed, AsMeant };

  Source source_of(Value* operand) const;
  Value* read(const Source& source, Reading reading);
  Value* read_op(const Source& source, Reading reading);
  Value* read_cast(const Source& source, Reading reading);
  bool cannot_wrap(Value* value);
  Value* add_leaf(DType dtype, Term term, Attributes facts = {});
  Value* opaque(const Source& source);
  int depth_of(const Value* value) const;

  void enter(Op* control);
  void add_counter(Value* index, Value* begin, Value* end, Value* step);
  void add_lanes();
  void bound_counter(const Affine& margin, int depth, bool only_refines = false);
  void assume(Value* test, bool holds, int depth);

  const Function& function_;
  const Ints& block_sizes_;
  Integers& kernel_;
  Op* access_;
  Shape shape_;
  std::vector<Op*> nest_;

  Block block_;
  Integers integers_;
  std::vector<Condition> conditions_;
  std::set<int64_t> data_lanes_;
  Values lanes_;
  int reads_left_ = 400;  // Keeps a long kernel's checks linear.
  std::map<std::pair<Source, Reading>, Value*> read_;
  std::map<Source, Value*> leaves_;
  std::map<std::pair<OpKind, Values>, Value*> made_;
  std::map<std::pair<int64_t, DType>, Value*> constants_;
  std::unordered_map<const Value*, Source> sources_;
  std::unordered_map<const Value*, Term> terms_;
  std::unordered_map<const Value*, Value*> steps_;
  std::unordered_map<const Value*, bool> cannot_wrap_;
};

}  // namespace tile::checks
