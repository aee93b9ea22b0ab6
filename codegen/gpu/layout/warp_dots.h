// How warps share a `warp_dot`, which is a grid of pieces of 16 x 16 for each matrix of its batch.
#pragma once

#include "codegen/ir/ir.h"
#include "codegen/machine/matrix_units.h"

namespace tile {

// A left operand that a loop does not change may keep this much of each thread's registers.
constexpr int64_t kMostHeldBytes = 128;

struct WarpSplit {
  int64_t rows;
  int64_t columns;
};

// In squares, warps read the least. Otherwise they split the columns only once the rows have run
// out, so that a row is reduced within a warp.
WarpSplit split_among_warps(int64_t rows, int64_t columns, int64_t warps, bool in_squares);

bool has_whole_pieces(const Op* dot);
bool warps_take_inputs(const Op* dot, const Target& target);

// Whether the result of any dot is reduced, or becomes the left operand of another.
bool works_on_rows_of_dots(const Function& function);

struct WarpDot {
  WarpDot(const Op* op, int64_t threads, const Target& target);

  // One warp's part in one step. The dimensions of `right` are columns and then K.
  Layout left;
  Layout right;
  Layout sum;
  int64_t depth = 0;  // The K of one step.

  // Warps that take matrices of their own read nothing twice, so they split the batch first.
  int64_t batch_warps = 1;
  WarpSplit warps;  // Of each matrix.

  // Of the whole tiles. A thread's pieces are in row-major order. Where the elements of the left
  // operand have the size of a piece's run, its layout is that of a result, which can thus feed it.
  Layout whole_left;
  Layout whole_sum;
};

// For dots with this many elements in their results. `wanted` is raised if they would not fit.
int64_t choose_warps(int64_t sums, int64_t wanted, const Target& target);

// How many neighbours along K a thread holds in one step. More make for wider reads, but a left
// operand that comes from another dot has as many as a result.
int64_t choose_run(const Op* dot, bool is_chained, const Target& target);

// The bytes of shared memory that belong together in a read of an operand.
int64_t read_bytes(const Op* dot, const Target& target);

// Of the last two dimensions of a batch of matrices, that along which it was loaded; else the last.
int64_t contiguous_side(const Value* batch);

// Whether the unit's loads from shared memory can transpose this dtype.
bool loads_either_way(DType dtype, const Target& target);

}  // namespace tile
