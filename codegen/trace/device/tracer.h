// Builds the tile IR of one top-level loop while the front end walks its source. This class holds
// the state; ops.h and control.h hold what the user's operations mean.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codegen/ir/builder.h"
#include "codegen/ir/names.h"
#include "codegen/trace/device/extent.h"
#include "codegen/trace/device/promotion.h"

namespace tile::trace {

struct Options {
  DType index_dtype = DType::I32;
  // Asked only where there is an f32 dot, since the front end must guard its answer.
  std::function<std::string()> dot_precision = [] { return "ieee"; };
  bool fast_math = false;
  bool dtype_asserts = false;
  bool saturates_e4m3 = false;  // Else what is too large for it becomes NaN.
};

// An axis whose size follows from others. If a reshape of padded axes made it, so does its mask: it
// and the axes `inner` hold the lanes of the axes `merged`, in row-major order.
struct Derivation {
  Extent extent;
  Shape merged;
  Shape inner;

  bool operator==(const Derivation&) const = default;
};

class Tracer {
 public:
  Tracer(std::string name, Options options);

  const Options& options() const { return options_; }

  // The user's line, for the ops that follow.
  void locate(const std::string& file, int line);
  // Appends to the innermost open block.
  Builder builder() const { return Builder(*scopes_.back().block, location_); }
  // Inserts before the grid, where a value is visible to every block.
  Builder prologue() const;

  // ---- Inputs. Numbers are weak. ----

  Operand integer(int64_t number) const;
  Operand real(double number) const { return {prologue().real(number, DType::F64), true}; }
  Operand boolean(bool truth) const { return {prologue().boolean(truth), true}; }
  Operand scalar_param(std::string name, DType dtype, Attributes facts) const;
  // Adds one param, the pointer. One that is {anywhere} is null, so an offset from it is an
  // address.
  Operand tensor(const std::string& name, DType dtype, const Operands& sizes,
                 const Operands& strides, Attributes pointer_facts, bool wide) const;

  // ---- Axes. The plain dimension 1 may stand wherever an axis does. ----

  // `attributes` are as ir.h lists them.
  Dim add_axis(const std::string& name, Attributes attributes);
  // A `:` axis. Its length is visible before the grid, and is at most `capacity`. Errors call it
  // `spelling`, which is how the user would write that length.
  Dim add_whole_axis(const std::string& name, std::string spelling, Operand length,
                     int64_t capacity);
  // For a `:` axis whose length the host has come to guard.
  void fix_length(Dim dim, int64_t length) { sizes_.at(dim.axis).length = integer(length).value; }
  // Whether the axis is that of a slice of a host tensor, and not only a size of a new value.
  bool is_sliced(Dim dim) const { return contains(sliced_, dim); }
  void note_sliced(Dim dim) { sliced_.push_back(dim); }
  Axis& axis(Dim dim) { return function_.axes.at(dim.axis); }
  const Axis& axis(Dim dim) const { return function_.axes.at(dim.axis); }
  bool is_whole(Dim dim) const { return dim.is_axis() && axis(dim).attributes.flag("whole"); }
  // Whether it is the axis of a loop, and not a `:` or derived.
  bool is_tile(Dim dim) const {
    return dim.is_axis() && !is_whole(dim) && !sizes_[dim.axis].origin;
  }
  Value* block_size(Dim dim) const;
  // The lanes from this one on are padding here.
  Value* count(Dim dim) const;
  // The axis that a loop is tiling here with this count, or whose block size this is.
  std::optional<Dim> axis_measured_by(const Value* value) const;
  // Whether a loop that is open here tiles the axis.
  bool is_tiling(Dim dim) const { return dim.is_axis() && loop_count(dim) != nullptr; }
  // If a jagged loop tiles the axis here, how many lanes of each row are live; else null.
  Value* row_lengths(Dim dim) const;
  void note_reduced(Dim dim);
  // Whether any value has a cut, as cuts.h calls it.
  bool has_cuts() const { return has_cuts_; }
  void note_cut() { has_cuts_ = true; }
  // "rows // 2" and "[rows, 64]", for errors.
  std::string describe(Dim dim) const;
  std::string describe(const Shape& shape) const;

  // ---- Derived axes ----

  Extent extent(Dim dim) const;
  Dim derive_axis(const Derivation& origin);
  // The padded axes that a reshape merged into this one, if any.
  Shape merged_into(Dim dim) const;
  // Whether some lanes below the block size may be padding here, and some below the count.
  bool is_padded(Dim dim) const;
  bool has_gaps(Dim dim) const;
  // Whether it has padding from one of the `depth` innermost loops.
  bool is_padded_by_innermost(Dim dim, int depth) const;
  // The product of the block sizes, and the same with the count of the first axis.
  Value* lanes_in(const Shape& dims) const;
  Value* leading_lanes(const Shape& dims) const;

  // ---- Blocks ----

  // Makes `block`, of a control op, the innermost open one.
  void enter(Block& block);
  // The innermost block tiles `dim`, of which `count` lanes are live.
  void set_count(Dim dim, Value* count) { scopes_.back().counts.emplace_back(dim, count); }
  void set_row_lengths(Dim dim, Value* lengths) { scopes_.back().jagged = {dim, lengths}; }
  // Closes the innermost block and returns its op.
  Op* leave();

  // Gives each reduced `:` axis a slot, drops dead code and verifies. The tracer is spent.
  Function finish(const std::function<int64_t()>& next_reduction_slot);

 private:
  struct Scope {
    Block* block;
    std::vector<std::pair<Dim, Value*>> counts;
    std::pair<Dim, Value*> jagged;
  };
  struct AxisSizes {
    Value* block_size;
    Value* length;  // Of a `:` axis, else null.
    std::optional<Derivation> origin;
    std::string spelling;
  };

  Value* loop_count(Dim dim) const;
  // Empty unless the axis is derived.
  Derivation origin_of(Dim dim) const;

  Options options_;
  Function function_;
  Location location_;
  Op* grid_ = nullptr;
  std::vector<Scope> scopes_;
  std::vector<AxisSizes> sizes_;
  std::vector<Dim> reduced_;
  std::vector<Dim> sliced_;
  bool has_cuts_ = false;
  Names axis_names_{"axis"};
};

// Gives a value the name of the user's variable, unless it has one.
void suggest_name(Operand operand, std::string name);

// Whether one of `sources` goes into `x` within one iteration of each open loop.
bool is_computed_from(Operand x, const Operands& sources);

}  // namespace tile::trace
