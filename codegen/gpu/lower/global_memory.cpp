// Loads, stores, gathers, scatters and atomics between tensors and a thread's registers.
//
// An address is the box's origin, plus the thread's part of the layout, plus the register's, which
// is a constant once loops are unrolled. Registers move in pieces, as wide as the layout's runs,
// the alignment and the mask allow. For `load %x, %at, %count : f32[1024](r4*1 t128*1 r2*4)`:
//
//   if count % 4 == 0:  for r in 0, 4:  load_global<16>(v + r, x + at + 4 * thread + 128 * r, live)
//   else:               the same by elements, since the count may cut a piece
//
// Rows that are misaligned, or often cut, go to ragged_rows.cpp or rotated_rows.cpp instead.
#include <numeric>

#include "codegen/analysis/effects.h"
#include "codegen/analysis/integers.h"
#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/lower/lowering.h"

namespace tile {
namespace {

constexpr int64_t kLeastVectorBytes = 4;

void visit_pieces(Lowering& lowering, BoxAccess box, const Type& type, const Value* mask,
                  int64_t width, const PieceVisitor& visit) {
  Tiles& tiles = lowering.tiles;
  const Expr base = thread_origin(lowering, box, type);
  const auto visit_piece = [&](const Expr& i) {
    const Expr offset = register_offset(lowering, box, type, i);
    Expr live = mask ? tiles.element(mask, i) : lowering.emit.truth(true);
    for (int dim = 0; dim < type.rank(); ++dim) {
      live = live & tiles.is_live(type, dim, box.count(dim), i);
    }
    visit(i, base + offset, width, live);
  };
  lowering.emit.unrolled(registers_of(type), visit_piece, width);
}

// The first blocks of a launch start together, and so load their own boxes at once.
Expr is_for_later_block(Lowering& lowering, BoxAccess box, int64_t dim, int64_t distance) {
  constexpr int64_t kResidentThreads = 1024;
  const Value* block = grid_of(lowering.function)->body().argument(0);
  const int64_t step = Affine::of(box.origin(dim)).coefficient(block);
  if (step <= 0 || is_in_loop(box.op)) return lowering.emit.truth(true);
  const int64_t resident = lowering.target.num_sms * (kResidentThreads / lowering.threads());
  return lowering.block() >= resident - distance / step;
}

// Asks for the box that lies a `distance` further along `dim`, if that is inside the tensor.
void prefetch_later_box(Lowering& lowering, BoxAccess box) {
  Tiles& tiles = lowering.tiles;
  const int64_t dim = box.op->attributes.ints("l2_ahead")[0];
  const int64_t distance = box.op->attributes.ints("l2_ahead")[1];
  const Type& type = box.value()->type;
  const int64_t along = box.dim_along(dim);
  const int64_t reach = distance + (along < box.rank() ? type.size(along) : 1);
  const TensorOp tensor = box.tensor();
  const Expr leap = tiles(tensor.stride(dim)).to(tensor.offset_dtype()) * distance;
  const auto contiguous = contiguous_dim(box);
  const Expr is_inside = Expr(reach - 1) < tiles(tensor.size(dim)) - tiles(box.origin(dim));
  lowering.emit.when(is_inside & is_for_later_block(lowering, box, dim, distance), [&] {
    visit_pieces(
        lowering, box, type, box.mask(), contiguous ? run_length(type.layout, *contiguous) : 1,
        [&](const Expr&, const Expr& address, int64_t, const Expr& live) {
          lowering.emit.when(live, [&] { lowering.emit.call("prefetch_to_l2", {address + leap}); });
        });
  });
}

// False if the whole warp lies past the end of a wide row. Its first thread comes first there.
Expr warp_has_lanes(Lowering& lowering, BoxAccess box) {
  const Type& type = box.value()->type;
  const auto dim = contiguous_dim(box);
  if (!dim || !lowering.branches_on(type, *dim)) return lowering.emit.truth(true);
  Expr is_live = lowering.tiles.is_live(type, *dim, box.count(*dim), 0);
  if (is_live.known()) return is_live;
  return equal(
      lowering.emit.call("from_first_thread", {is_live.to(DType::I32)}, Type::scalar(DType::I32)),
      1);
}

Expr address_of(Lowering& lowering, IndexedAccess access, const Expr& i) {
  const TensorOp tensor = access.tensor();
  Tiles& tiles = lowering.tiles;
  Expr offset = 0;
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    offset = offset + tiles.element(access.index(dim), i).to(tensor.offset_dtype()) *
                          tiles(tensor.stride(dim));
  }
  return tiles(tensor.pointer()) + offset;
}

// The elements that one instruction of a gather or a scatter moves.
int64_t width_of(IndexedAccess access, const Target& target) {
  const Type& type = access.value()->type;
  const auto run = indexed_run(access, target.vector_bytes);
  if (!run) return 1;
  return piece_width(std::gcd(run->length, run_length(type.layout, run->dim)), type.dtype);
}

// The first register of a gather that has the address and the mask of register `i`.
Expr first_alike(IndexedAccess access, const Expr& i) {
  const Type& type = access.value()->type;
  Expr first = i;
  for (int dim = 0; dim < type.rank(); ++dim) {
    int64_t run = 0;
    for (Value* operand : access.op->operands) run = std::gcd(run, uniform_run(operand, dim));
    for (const Digit& digit : type.layout.dims[dim]) {
      const int64_t alike = std::gcd(run, digit.size);
      if (digit.owner == Owner::Register) first = first - i / digit.stride % alike * digit.stride;
      if (alike < digit.size) break;
      run /= alike;
    }
  }
  return first;
}

void lower_gather(Lowering& lowering, IndexedAccess access, int64_t width) {
  Emitter& emit = lowering.emit;
  const Expr array = lowering.tiles.new_array(access.value());
  const auto gather_piece = [&](const Expr& i) {
    const auto load = [&] {
      load_piece(emit, array + i, address_of(lowering, access, i), width,
                 lowering.tiles.element(access.mask(), i));
    };
    const Expr first = first_alike(access, i);
    emit.when(equal(first, i), load, [&] { emit.copy(array + i, array + first, width); });
  };
  emit.unrolled(registers_of(access.value()->type), gather_piece, width);
  lowering.tiles.bind_registers(access.value(), array);
}

void lower_atomic(Lowering& lowering, IndexedAccess access) {
  Emitter& emit = lowering.emit;
  Tiles& tiles = lowering.tiles;
  const Op* op = access.op;
  const Type& type = access.value()->type;
  if (bytes_of(type.dtype) == 1) throw Unsupported("the GPU has no 8-bit atomics", op->location);
  const bool ordered = is_ordered_atomic(op);
  const std::string callee = "atomic_" + op->attributes.text("combine");
  const Expr old = tiles.new_array(op->result());
  const Expr is_first = tiles.is_first_copy(type);
  if (ordered) emit.call("memory_fence");
  emit.unrolled(registers_of(type), [&](const Expr& i) {
    old.set(i, emit.constant({}, type.dtype));
    emit.when(is_first & tiles.element(access.mask(), i), [&] {
      Exprs operands{address_of(lowering, access, i), tiles.element(access.value(), i)};
      if (access.expected()) operands.push_back(tiles.element(access.expected(), i));
      old.set(i, emit.call(callee.c_str(), operands, Type::scalar(type.dtype)));
    });
  });
  if (ordered) emit.call("memory_fence");
  if (op->attributes.has("offset")) {
    const Expr shared = lowering.shared_of(op, type.dtype);
    emit.when(is_first, [&] {
      emit.unrolled(registers_of(type),
                    [&](const Expr& i) { shared.set(dense_index(tiles, type, i), old[i]); });
    });
    lowering.sync_tile_threads();
    emit.unrolled(registers_of(type),
                  [&](const Expr& i) { old.set(i, shared[dense_index(tiles, type, i)]); });
  }
  tiles.bind_registers(op->result(), old);
}

void lower_adding_store(Lowering& lowering, Op* op, bool masked) {
  Emitter& emit = lowering.emit;
  const BoxAccess box{op};
  const Type& type = box.value()->type;
  const Expr array = lowering.tiles.registers(box.value());
  const auto add_piece = [&](const Expr& i, const Expr& address, int64_t width, const Expr& live) {
    emit.when(live, [&] { emit.call({"add_global", {width}}, {address, array + i}); });
  };
  emit.when(lowering.tiles.is_first_copy(type),
            [&] { visit_box(lowering, box, type, masked ? box.mask() : nullptr, add_piece); });
}

}  // namespace

void visit_box(Lowering& lowering, BoxAccess box, const Type& type, const Value* mask,
               const PieceVisitor& visit) {
  const auto contiguous = contiguous_dim(box);
  const auto by_elements = [&] { visit_pieces(lowering, box, type, mask, 1, visit); };
  if (!contiguous) return by_elements();
  int64_t width = std::gcd(aligned_run(box, lowering.target.vector_bytes),
                           run_length(type.layout, *contiguous));
  if (mask) width = std::gcd(width, uniform_run(box.mask(), *contiguous));
  if (piece_width(width, type.dtype) == 1) return by_elements();
  Value* count = box.count(*contiguous);
  const Expr whole = is_multiple_of(count, width) ? lowering.emit.truth(true)
                                                  : equal(lowering.tiles(count) & (width - 1), 0);
  lowering.emit.when(
      whole, [&] { visit_pieces(lowering, box, type, mask, width, visit); }, by_elements);
}

Expr box_origin(Lowering& lowering, BoxAccess box) {
  const TensorOp tensor = box.tensor();
  Tiles& tiles = lowering.tiles;
  Expr offset = 0;
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    offset = offset + tiles(box.origin(dim)).to(tensor.offset_dtype()) * tiles(tensor.stride(dim));
  }
  return tiles(tensor.pointer()) + offset;
}

Expr thread_origin(Lowering& lowering, BoxAccess box, const Type& type) {
  Expr first = 0;
  for (int dim = 0; dim < type.rank(); ++dim) {
    first = first + lowering.tiles.thread_part(type, dim) * box_stride(lowering, box, dim);
  }
  return box_origin(lowering, box) + first;
}

Expr register_offset(Lowering& lowering, BoxAccess box, const Type& type, const Expr& i) {
  Expr offset = 0;
  for (int dim = 0; dim < type.rank(); ++dim) {
    offset = offset + Tiles::register_part(type, dim, i) * box_stride(lowering, box, dim);
  }
  return offset;
}

Expr box_stride(Lowering& lowering, BoxAccess box, int64_t tile_dim) {
  const int64_t dim = box.dims()[tile_dim];
  // The stride of a dimension of size 1 can be anything, and would misalign the dead lanes.
  if (dim < 0 || constant_int(box.tensor().size(dim)) == 1) return 0;
  return lowering.tiles(box.tensor().stride(dim)).to(box.tensor().offset_dtype());
}

int64_t piece_width(int64_t run, DType dtype) {
  return run * bytes_of(dtype) < kLeastVectorBytes ? 1 : run;
}

void store_piece(Emitter& emit, const Expr& to, const Expr& array, const Expr& i, int64_t width,
                 const Expr& live) {
  emit.when(live, [&] {
    if (width == 1) return emit.call("write_global", {to, array[i]});
    emit.call({"store_global", {width * bytes_of(array.dtype())}}, {to, array + i});
  });
}

void load_piece(Emitter& emit, const Expr& to, const Expr& from, int64_t width, const Expr& live) {
  const DType dtype = to.dtype();
  if (width > 1) {
    Exprs operands{to, from};
    if (live.known() != 1) operands.push_back(live);
    return emit.call({"load_global", {width * bytes_of(dtype)}}, operands);
  }
  if (live.known() != 1) to.set(0, emit.constant({}, dtype));
  emit.when(live, [&] { to.set(0, emit.call("read_global", {from}, Type::scalar(dtype))); });
}

void lower_load(Lowering& lowering, Op* op) {
  const BoxAccess box{op};
  const Expr array = lowering.tiles.new_array(op->result());
  if (op->attributes.has("l2_ahead")) prefetch_later_box(lowering, box);
  if (box.head()) {
    load_rotated_row(lowering, box, array);
  } else if (!access_ragged_rows(lowering, box, array)) {
    visit_box(lowering, box, op->result()->type, box.mask(),
              [&](const Expr& i, const Expr& address, int64_t width, const Expr& live) {
                load_piece(lowering.emit, array + i, address, width, live);
              });
  }
  lowering.tiles.bind_registers(op->result(), array);
}

void lower_store(Lowering& lowering, Op* op, bool masked) {
  if (op->attributes.flag("adds")) return lower_adding_store(lowering, op, masked);
  Emitter& emit = lowering.emit;
  const BoxAccess box{op};
  const Value* value = box.value();
  const bool is_scalar = value->type.is_scalar();
  Expr array;
  const auto store_own = [&](const Expr& i, const Expr& address, int64_t width, const Expr& live) {
    if (!is_scalar) return store_piece(emit, address, array, i, width, live);
    emit.when(live, [&] { emit.call("write_global", {address, lowering.tiles(value)}); });
  };
  emit.when(lowering.tiles.is_first_copy(value->type) & warp_has_lanes(lowering, box), [&] {
    if (!is_scalar) array = lowering.tiles.registers(value);
    if (box.head()) return store_rotated_row(lowering, box, array);
    if (masked && access_ragged_rows(lowering, box, array)) return;
    visit_box(lowering, box, value->type, masked ? box.mask() : nullptr, store_own);
  });
}

void lower_indexed_access(Lowering& lowering, Op* op) {
  Emitter& emit = lowering.emit;
  Tiles& tiles = lowering.tiles;
  const IndexedAccess access{op};
  const Type& type = access.value()->type;
  const bool adds = op->attributes.flag("adds");
  if (op->is(OpKind::Atomic) && !adds) return lower_atomic(lowering, access);
  const int64_t width = width_of(access, lowering.target);
  if (op->is(OpKind::Gather)) return lower_gather(lowering, access, width);
  const Expr is_first = tiles.is_first_copy(type);
  const Expr array = width > 1 || adds ? tiles.registers(access.value()) : Expr();
  const auto scatter_piece = [&](const Expr& i) {
    emit.when(is_first & tiles.element(access.mask(), i), [&] {
      const Expr address = address_of(lowering, access, i);
      if (adds) return emit.call({"add_global", {width}}, {address, array + i});
      if (width == 1) return emit.call("write_global", {address, tiles.element(access.value(), i)});
      emit.call({"store_global", {width * bytes_of(type.dtype)}}, {address, array + i});
    });
  };
  emit.unrolled(registers_of(type), scatter_piece, width);
}

}  // namespace tile
