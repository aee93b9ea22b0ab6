// Making layouts and asking about them.
#pragma once

#include "codegen/ir/type.h"
#include "codegen/machine/matrix_units.h"
#include "codegen/support/numbers.h"

namespace tile {

// A thread keeps up to this many elements of a tile in registers. More go to its local memory.
constexpr int64_t kMostUnrolled = 192;

// Hands out digits, each above the earlier ones of its owner.
class LayoutMaker {
 public:
  explicit LayoutMaker(const Shape& shape);

  void give(Owner owner, int64_t dim, int64_t size);
  // Spreads the dimension over more threads, until `limit` are in use.
  void give_threads(int64_t dim, int64_t limit);
  // What is left of the dimension for registers, if it is to spread over up to `limit` threads.
  int64_t left_beside_threads(int64_t dim, int64_t limit) const;
  void give_rest_to_registers(int64_t dim) { give(Owner::Register, dim, left_[dim]); }
  const Layout& layout() const { return layout_; }

 private:
  Layout layout_;
  Ints left_;
  int64_t registers_ = 1;
  int64_t threads_ = 1;
};

// The product of the sizes of this owner's digits.
int64_t count_owned(const std::vector<Digit>& digits, Owner owner);
int64_t count_owned(const Layout& layout, Owner owner);

inline int64_t registers_of(const Type& type) { return count_owned(type.layout, Owner::Register); }

// How many neighbours along `dim` a thread holds in consecutive registers.
int64_t run_length(const Layout& layout, int64_t dim);

// The dimension along which a thread holds such neighbours, or else the last.
int64_t dim_of_runs(const Layout& layout);

// If the threads of a warp hold neighbouring runs along `dim`, how many runs of each form one
// unbroken span with theirs; else 0.
int64_t runs_in_span(const Layout& layout, int64_t dim, int64_t warp_size);

// The layout whose dimension i is dimension dims[i] of `layout`, or has size 1 where that is -1.
// Threads that differ along the dimensions left out hold copies.
Layout select_dims(const Layout& layout, const Ints& dims);
Layout without_dim(const Layout& layout, int64_t dim);

// Neighbouring threads hold neighbouring runs of up to `run` elements along `fastest`. Warps spread
// over the other dimensions first, so that a row stays in as few warps as it can. With `in_spans`,
// all that a warp has of a row is in one piece. The `folded` dimensions, which are to be reduced,
// get threads last.
Layout coalesced_layout(const Shape& shape, int64_t fastest, int64_t run, int64_t threads,
                        int64_t warp_size, bool in_spans = false, const Ints& folded = {});

// For a matrix that is read in runs of `run` along `fastest` and written in runs of up to
// `transposed` along its other dimension: a thread holds a small block, and transposes it in its
// registers.
Layout transposing_layout(const Shape& shape, int64_t fastest, int64_t run, int64_t transposed,
                          int64_t threads_in_row, int64_t threads);

// Warpgroups split the rows of a dot's result, and its columns where the rows run out.
struct WarpgroupSplit {
  WarpgroupSplit(int64_t rows, int64_t warpgroups);

  int64_t along_rows;
  int64_t along_columns;
};

// The result of a `wgmma`, and its left operand when that is in registers.
Layout accumulator_layout(const Shape& shape, int64_t threads);

// The part of a thread digit that tells threads of one warp apart, and the part that tells warps
// apart. Either may have size 1.
Digit part_within_warp(const Digit& digit, int64_t warp_size);
Digit part_across_warps(const Digit& digit, int64_t warp_size);

// With each thread digit cut into those two parts.
std::vector<Digit> split_at_warps(const std::vector<Digit>& digits, int64_t warp_size);

// How many warps hold different parts of this dimension.
int64_t warps_along(const Layout& layout, int64_t dim, int64_t warp_size);

}  // namespace tile
