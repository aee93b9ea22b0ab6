// What the parts of the lowering share, and the part for each group of ops.
#pragma once

#include <map>
#include <unordered_map>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/kernel.h"
#include "codegen/gpu/layout/shared_tile.h"
#include "codegen/gpu/lower/tiles.h"
#include "codegen/ir/access.h"
#include "codegen/machine/target.h"

namespace tile {

struct Lowering {
  Lowering(const Function& function, const Target& target, GpuKernel& kernel, Block& low,
           int64_t most_unrolled)
      : function(function),
        target(target),
        kernel(kernel),
        emit(low, most_unrolled),
        tiles(emit, function, target) {}

  // A thread's place in a ring. The producer and the consumers each move their own.
  struct Cursor {
    Expr position;  // Counts slots twice round the ring, which also gives their barriers' parity.
    Expr taken;     // The slot that was taken last.
  };

  const Function& function;
  const Target& target;
  GpuKernel& kernel;
  Emitter emit;
  Tiles tiles;
  Expr warp;                   // Known to ptxas to be the same in a whole warp.
  Op* after_params = nullptr;  // In the low IR.
  std::unordered_map<const Value*, Cursor> cursors;
  std::map<int64_t, Expr> halves;  // Which buffer the stages at an offset wrote last.
  std::map<std::pair<const Op*, int64_t>, Expr> tensor_maps;  // By ring or TMA store, and rows.
  std::vector<std::pair<Expr, int64_t>>
      running;  // Each running wgmma's left operand, and its size.

  int64_t threads() const { return function.attributes.integer("threads"); }
  bool has(OpKind kind) const { return has_op(*function.body, kind); }
  bool has_producer() const { return function.attributes.has("producer_threads"); }
  int64_t filling_threads() const {
    return function.attributes.integer("producer_threads", threads());
  }
  // Whether a thread has so many lanes of a row that it should branch around dead ones, or masks.
  bool branches_on(const Type& type, int64_t dim) const;
  Expr lane_id() const { return tiles.thread % target.warp_size; }
  // What is computed from this is computed where it is used, and so holds no registers elsewhere.
  Expr fresh_lane_id() {
    return emit.call("unhoisted", {lane_id()}, Type::scalar(DType::I32)).named("lane_id");
  }
  Expr block() { return emit.call("block_index", {}, Type::scalar(DType::I32), true); }
  Expr cluster_rank() { return block() % kernel.cluster; }
  void sync_tile_threads() { emit.call("sync_threads", {1, threads()}); }
  Expr shared_at(int64_t offset, DType dtype) {
    return emit.call({"shared_at", {}, dtype}, {offset}, Type::pointer(dtype), true);
  }
  // The memory that allocation gave to this op.
  Expr shared_of(const Op* op, DType dtype) {
    return shared_at(op->attributes.integer("offset"), dtype);
  }
};

// global_memory.cpp
void lower_load(Lowering& lowering, Op* op);
void lower_store(Lowering& lowering, Op* op, bool masked);
void lower_indexed_access(Lowering& lowering, Op* op);
// Called for each piece of `width` elements that starts at register `i`.
using PieceVisitor =
    std::function<void(const Expr& i, const Expr& address, int64_t width, const Expr& live)>;

// Visits a box that has the layout of `type` in the widest pieces that are aligned, except where
// the count cuts one of them.
void visit_box(Lowering& lowering, BoxAccess box, const Type& type, const Value* mask,
               const PieceVisitor& visit);
// The address of a box's first element.
Expr box_origin(Lowering& lowering, BoxAccess box);
// For a box with the layout of `type`: the address of a thread's first register, and how far from
// that register `i` lies.
Expr thread_origin(Lowering& lowering, BoxAccess box, const Type& type);
Expr register_offset(Lowering& lowering, BoxAccess box, const Type& type, const Expr& i);
Expr box_stride(Lowering& lowering, BoxAccess box, int64_t tile_dim);
// Loads `width` elements into registers, or zeros if not `live`.
void load_piece(Emitter& emit, const Expr& to, const Expr& from, int64_t width, const Expr& live);
// Stores `width` registers of the array from `i` on, if `live`.
void store_piece(Emitter& emit, const Expr& to, const Expr& array, const Expr& i, int64_t width,
                 const Expr& live);
// The elements that one instruction can move of `run` aligned ones.
int64_t piece_width(int64_t run, DType dtype);

// ragged_rows.cpp
// Loads into `array` or stores from it, if the rows of the box may begin or end inside a vector and
// its layout lets vectors serve all the same.
bool access_ragged_rows(Lowering& lowering, BoxAccess box, const Expr& array);

// rotated_rows.cpp
void load_rotated_row(Lowering& lowering, BoxAccess box, const Expr& array);
void store_rotated_row(Lowering& lowering, BoxAccess box, const Expr& array);

// shared_memory.cpp
Expr shared_index(const SharedTile& tile, const Exprs& coordinates);
// The address at the sum of a thread's `own` coordinates and `common` ones that have no bit in
// common with them. Where those are constants, most of it becomes the instruction's offset.
Expr shared_place(const SharedTile& tile, const Expr& memory, const Exprs& own,
                  const Exprs& common);
// The address for register `i` of a tile.
Expr shared_place(const SharedTile& tile, const Expr& memory, const Tiles& tiles, const Type& type,
                  const Expr& i);
// The position of register `i` in a dense, row-major copy of the tile.
Expr dense_index(const Tiles& tiles, const Type& type, const Expr& i);
// A shared tile as its reader sees it, through any transposes.
struct SharedView {
  explicit SharedView(const Value* value);
  Exprs stored(const Exprs& coordinates) const;
  Expr index(const Exprs& coordinates) const { return shared_index(tile, stored(coordinates)); }

  SharedTile tile;
  Ints dims;  // Of `tile`, for each of the reader's.
};
void init_alternating_stages(Lowering& lowering);
// For register `i` of the result of a `pick` or `convert`, a lane of its source.
Exprs source_coordinates(Lowering& lowering, const Op* op, const Expr& i);
void lower_pick(Lowering& lowering, const Op* op);
void lower_stage(Lowering& lowering, const Op* op);
void lower_convert(Lowering& lowering, const Op* op);

// shuffles.cpp
void lower_by_shuffles(Lowering& lowering, const Op* op);
void lower_deal(Lowering& lowering, const Op* op);

// reductions.cpp
void lower_reduce(Lowering& lowering, const Op* op);

// scans.cpp
void lower_scan(Lowering& lowering, const Op* op);

// dots.cpp
void lower_dot(Lowering& lowering, const Op* op);
void lower_wgmma(Lowering& lowering, const Op* op);
// A `mul` or `sub` that is {mostly_idle}.
void lower_mostly_idle(Lowering& lowering, const Op* op);
void lower_defer(Lowering& lowering, const Op* op);
void lower_await(Lowering& lowering, const Op* op);

// The first row and column of an accumulator that this thread's team of 1 or 4 warps holds.
Exprs first_of_warps(const Lowering& lowering, const Type& type, int64_t warps);
// Gives the first turn of a ping-pong to the first warpgroup.
void start_ping_pong(Lowering& lowering);

// warp_dots.cpp
void lower_warp_dot(Lowering& lowering, const Op* op);

// clusters.cpp
void sync_cluster(Emitter& emit);
// For every thread, at the start of the kernel.
void open_exchanges(Lowering& lowering);
void lower_exchange(Lowering& lowering, const Op* op);
// For threads that hold no tiles: a cluster's barrier counts them too.
void attend_exchanges(Lowering& lowering);
// A block must not end while another may read its memory.
void outlive_exchanges(Lowering& lowering);

// assert_print_asm.cpp
void lower_assert(Lowering& lowering, const Op* op);
void lower_print(Lowering& lowering, const Op* op);
void lower_asm(Lowering& lowering, const Op* op);

// rings.cpp
void init_rings(Lowering& lowering);
// A producer must not end before its copies, or while another block may release its slots.
void drain_rings(Lowering& lowering);
void lower_fill(Lowering& lowering, Op* op);
void lower_take(Lowering& lowering, const Op* op);
void lower_release(Lowering& lowering, const Op* op);
// The tensor map for copies of `rows` rows of one panel of `tile`. Copies with one `owner` share
// it.
Expr tensor_map(Lowering& lowering, const Op* owner, BoxAccess box, const SharedTile& tile,
                int64_t rows);
// Appends the coordinates of a copy that starts this far into the box.
Exprs with_coordinates(Lowering& lowering, Exprs operands, BoxAccess box, const Expr& row,
                       const Expr& column);

// gathered_rows.cpp
// Starts the copies of a `fill` that {gathers}, if they are `wanted`.
void copy_gathered_rows(Lowering& lowering, BoxAccess box, const SharedTile& tile,
                        const Expr& memory, const Expr& wanted);

// tma_stores.cpp
void lower_tma_store(Lowering& lowering, Op* op);
// Writes 16 rows and 16 columns of a 16-bit accumulator, from eight of each thread's `registers`.
void write_square(Lowering& lowering, const SharedTile& tile, const Expr& memory,
                  const Expr& lane_id, const Exprs& at, const Expr& registers);

}  // namespace tile
