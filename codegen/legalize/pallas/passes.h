// What a function needs before a TPU can run it.
#pragma once

#include "codegen/ir/ir.h"

namespace tile::pallas {

// A TPU moves only boxes. Each gather, scatter and atomic becomes a sweep over the dimensions along
// which it is not one. Programs run one after another, so an atomic is a load and a store.
void sweep_indexed_accesses(Function& function);

// A TPU's registers hold 32 bits in each lane. So it moves no tile of bools across them, and
// selects between narrow numbers only in a matrix of 16-bit ones. `simplify` would undo this.
void widen_shuffles(Function& function);

// A TPU has no f64. What the launcher can compute from one moves before the grid, where
// all else is the launcher's too. So the assertions that stand there move into the grid.
void hoist_doubles(Function& function);

// The fill of a mask is the identity of a reduction. For i64, that of i32 must do.
void narrow_fills(Function& function);

// A TPU has no 64-bit integers. Each i64 becomes an i32, with an assertion wherever its value might
// not fit.
void narrow_integers(Function& function);

}  // namespace tile::pallas
