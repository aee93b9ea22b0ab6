// How tiles lie in shared memory, and which ops need how much of it.
#pragma once

#include <algorithm>
#include <vector>

#include "codegen/ir/ir.h"
#include "codegen/machine/target.h"

namespace tile {

// The width of all the banks of shared memory.
constexpr int64_t kBankBytes = 128;

// A tile in shared memory is rows that are contiguous along dimension `inner`.
//
// A swizzled tile, which is what the tensor cores and TMA copies take, is cut into panels that are
// `panel_bytes` wide: 96 columns of bf16 are three panels of 64 bytes. In a panel the 16-byte
// pieces of each row are permuted by the row's number. Other tiles pad each row instead.
struct SharedTile {
  Type type;
  int64_t inner = 0;
  bool swizzled = false;
  int64_t grain = 16;  // The bytes of the pieces that are permuted.
  // The permutation also changes from each group of rows to the next, for writers that transpose.
  bool rotates = false;
  int64_t widest_panel = kBankBytes;

  // What a `ring` holds, or a `stage` or `convert` writes.
  static SharedTile of(const Op* op);
  // One buffer of one warp of a TMA store: 16 rows of one panel.
  static SharedTile for_tma_store(const Op* op);

  // The panels in one warp's rows of a TMA store.
  static int64_t panels_of_tma_store(const Op* op);

  int64_t element_bytes() const { return bytes_of(type.dtype); }
  int64_t columns() const { return type.size(inner); }
  int64_t rows() const { return type.elements() / columns(); }
  int64_t panel_bytes() const {
    return std::min<int64_t>(power_of_two_in(columns() * element_bytes()), widest_panel);
  }
  int64_t panel_columns() const { return swizzled ? panel_bytes() / element_bytes() : columns(); }
  int64_t pitch() const { return swizzled ? columns() : columns() + ceil_div(4, element_bytes()); }
  int64_t bytes() const { return round_up(rows() * pitch() * element_bytes(), alignment()); }
  int64_t alignment() const {
    return swizzled ? 8 * panel_bytes() : type.kind == TypeKind::Ring ? 128 : 16;
  }
};

// A `pick` from a larger tile than this passes it through shared memory a window at a time.
constexpr int64_t kWindowBytes = 32768;

// The type of the box that such a `pick` or `convert` passes.
Type moved_box(const Op* op);

// Whether a `convert` or a `reduce` moves so much that it too must go a part at a time.
bool goes_in_parts(const Op* op, const Target& target);

// Whether the op is an exchange that combines nothing. Each block sends its tiles to the others.
inline bool gathers_tiles(const Op* op) {
  return op->is(OpKind::Exchange) && !op->attributes.has("combine");
}

// The elements of each tile of a `scan` that warps show each other. They keep the next tile's
// aligned.
int64_t slots_of_scan(const Op* scan, int64_t threads, const Target& target);

// Shared memory that an op writes, and that may be reused after `last`, an op of the same block.
struct Scratch {
  Op* op;
  Op* last;
  int64_t bytes;
  int64_t alignment;
};

// In the order in which their lives begin.
std::vector<Scratch> find_scratch(const Function& function, const Target& target);

// Looks through transposes for the `take` or `stage` that gave a shared tile. Null for other
// values.
Op* source_of_shared(const Value* value);

// The last op of its block that is or holds a dot that reads this `take` or `stage`; else itself.
Op* last_reader(Op* source);

// The op of its block by whose end that reader has ended too: a wgmma runs until its result, or
// that of a later one, is used.
Op* last_holder(Op* source);

// Whether the op reads a tile from a ring into registers.
inline bool reads_ring(const Op* op) {
  return op && op->is(OpKind::Convert) && op->operand(0)->type.kind == TypeKind::Shared;
}

}  // namespace tile
