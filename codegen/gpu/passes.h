// The passes that schedule and lower tile IR for a GPU, in order. `specialize` runs the first
// three.
#pragma once

#include "codegen/config/config.h"
#include "codegen/gpu/kernel.h"
#include "codegen/ir/ir.h"
#include "codegen/ir/scalar.h"
#include "codegen/machine/target.h"
#include "codegen/support/error.h"

namespace tile {

// Gives the depth of a dot an axis of its own, where that and a side of the result are wide `:`
// axes.
void separate_depths(Function& function);

// Gives each matrix of a `:` batch a program of its own, where together they are too large.
void spread_batches(Function& function);

// Transposes products whose right operand alone is computed, so that it can stay in registers.
void swap_operands(Function& function);

// A `:` axis that is never reduced has no entry in a config. This gives one that is too wide for a
// block a {chunk}, in which roll_rows walks it. It also marks the dots for split_deep_dots.
void limit_rows(Function& function, Config config, const Target& target);

// Shares the trips of a program's accumulating loops among `blocks` blocks, if they are
// independent. This is split-K for a dot, and spreads a rolled row.
void split_over_cluster(Function& function, int64_t blocks);

// Turns the loop of a running sum or product into a `scan`.
void find_scans(Function& function);

// Walks the depth of a dot in a loop if its operands would not fit in shared memory and it
// {has_whole_axis}, a `:` that a config may be unable to shorten.
void split_deep_dots(Function& function, const Target& target);

// Marks the `exp`s and divisions whose last bits are lost when an operand of a dot is rounded.
void approximate_operands(Function& function);

// Computes each dot of exact f32 as six of bf16 parts, where the matrix unit takes no f32, and one
// whose operands were only widened from 16 bits on those.
void split_float_dots(Function& function, const Target& target);

// Turns a gather or a scatter whose indices step evenly into a box: for an index such as 2 * i + 1,
// that of a view of its tensor.
void box_indices(Function& function);

// Moves the masks between a load and a dot into the load's counts.
void shorten_operands(Function& function);

// Turns masks that only cut a box short into its counts, and a relaxed f32 `atomic` add of a box,
// whose result is unused, into a `store` that {adds}.
void find_boxes(Function& function, const Target& target);

// Turns the dots that the matrix units can take into `wgmma` or `warp_dot`, and picks the number of
// threads.
void select_units(Function& function, const Config& config, const Target& target);

// For `explain`: says why a dot has a slower unit than the target's best.
void note_slow_dots(Function& function, const Target& target);

// Moves the boxes that take every second, third or fourth element as one, with a `pick` for each.
void join_strided_boxes(Function& function);

// Multiplies the scales of a step's fp8 product with each other, and the product only once.
void combine_factors(Function& function);

// Lets a loop carry a box that each trip stores and the next loads.
void forward_stores(Function& function);

// Lets the lanes of misaligned rows begin at an aligned vector, where their order does not show.
void rotate_rows(Function& function, const Target& target);

// Lets a loop that only accumulates a reduction carry the lanes, and folds them after it.
void defer_reductions(Function& function);

// The identity that keeps even the sign of a zero.
inline Scalar exact_identity_of(OpKind combine, DType dtype) {
  return combine == OpKind::Add && is_float(dtype) ? Scalar::of_float(-0.0)
                                                   : identity_of(combine, dtype);
}

// Says how the operands of each dot arrive: a box of memory through a ring of its own, a computed
// left operand from registers, and the rest through `stage`. Stores of the shape of a `wgmma`
// become TMA stores. The vectors that a loop of `wgmma` loads, and the small tiles from which it
// computes left operands, get rings too, which a `convert` reads.
void route_operands(Function& function, const Target& target);

// Marks the rings with {loose_rows}, whose dead rows need no zeros.
void loosen_rows(Function& function);

// Delays each dot that depends on another by one iteration, so that the arithmetic between the two
// runs while the tensor cores are busy.
void lag_dots(Function& function);

// Lets `multicast` neighbouring programs that stream the same operand load it once.
void multicast_fills(Function& function, const Config& config, const Target& target);

// Lets each load that comes before a program's first reduction prefetch a later program's box into
// L2.
void prefetch_l2(Function& function, int64_t stages, const Target& target);

// Leaves a grid of one dimension, the blocks, and works out each program's indices from its number.
void map_grid(Function& function, const Config& config, const Target& target);

// Where dots are `wgmma`, moves every `fill` to a producer that runs its own copy of the loops.
void split_roles(Function& function);

// Lets each dot stage its own operands, so that they can all take turns in the same memory.
void restage_operands(Function& function);

// Loads an operand that has no ring one trip early, into registers.
void prefetch_operands(Function& function);

// Turns the loop of any other scan, or of a fold, into a `scan` with a block, if its function reads
// no other tile and has no effect.
void find_custom_scans(Function& function, const Target& target);

// Keeps most lanes of a long row out of the network of its `least`.
void sift_rows(Function& function, const Target& target);

// Spells each {approximate} exponential in three instructions, scale and shift included.
void expand_exponentials(Function& function);

// Makes several trips of a loop that loads little into one, so that their loads can start together.
void batch_trips(Function& function);

// Gives each tile in registers a layout, spreading from dots and then from memory accesses.
void assign_layouts(Function& function, const Target& target);

// Gives {sources} to each `pick` and `convert` that shuffles can serve. The other picks read a
// `stage`, unless their tile is too large for one or they need only a small box of it.
void route_moves(Function& function, const Target& target);

// Starts each load before the first wait for memory that it does not depend on, as far as registers
// allow.
void hoist_loads(Function& function);

// Computes tiles again after a reduction, from what was loaded, where that frees many registers.
void keep_packed(Function& function, const Target& target);

// Lets loops that only add up reductions carry each thread's part, and folds those after them.
void carry_partial_sums(Function& function);

// Picks the stages of each ring and the offset of each buffer. If nothing fits, it takes the least.
void allocate_shared(Function& function, const Config& config, const Target& target);

// Throws UserError if that is still too much.
void check_shared_bytes(const Function& function, const Target& target);

// With no producer, starts each `fill` of a loop as many trips early as its ring has slots to
// spare.
void pipeline_copies(Function& function);

// Lets each `wgmma` run until its result is needed, and releases a slot when its last reader ends.
void place_awaits(Function& function);

// Gives rings that are taken and released together the same mbarriers.
void share_barriers(Function& function);

// Orders accesses by different threads to reused shared memory and to the same tensor.
void insert_barriers(Function& function, const Target& target);

// The same for tensors alone, in tile IR.
void order_accesses(Function& function);

// Makes the warpgroups start their dots one after another: unless the config says, where
// a left operand is computed from another dot.
void ping_pong(Function& function, const Config& config);

// Picks the blocks that share an SM, and the {registers} of each role, from those that are live.
void budget_registers(Function& function, const Target& target);

// Replaces scheduled IR by the low IR of one thread, and fills in all of `kernel` but its source.
void lower_for_gpu(Function& function, const Target& target, GpuKernel& kernel);

// On the low IR. It changes only a kernel that has hundreds of such loops.
void unroll_short_loops(Function& function);

}  // namespace tile
