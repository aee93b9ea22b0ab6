// Addresses in shared memory, and the ops that move elements between threads through it.
#include <numeric>

#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/lower/lowering.h"

namespace tile {
namespace {

bool moves_in_squares(const Lowering& lowering, const SharedTile& tile, const Type& type) {
  if (!tile.swizzled || tile.inner != 1 || tile.element_bytes() != 2 ||
      !lowering.has(OpKind::Wgmma))
    return false;
  const WarpgroupSplit split(type.size(0), lowering.threads() / kWarpgroupThreads);
  return type.size(0) % kWgmmaRows == 0 && type.size(1) % (kPieceSide * split.along_columns) == 0 &&
         type.layout == accumulator_layout(type.shape, lowering.threads());
}

// Moves a tile that lies like an accumulator in squares of 16 x 16.
void move_squares(Lowering& lowering, bool reads, const SharedTile& tile, const Expr& shared,
                  const Type& type, const Expr& array) {
  const Exprs first = first_of_warps(lowering, type, 1);
  const Expr lane_id = lowering.fresh_lane_id();
  const auto move = [&](const Expr& i) {
    const Exprs at{first[0] + Tiles::register_part(type, 0, i),
                   first[1] + Tiles::register_part(type, 1, i)};
    if (!reads) return write_square(lowering, tile, shared, lane_id, at, array + i);
    lowering.emit.call(
        {"load_matrices", {0}},
        {array + i, shared + shared_index(tile, {at[0] + lane_id % 16, at[1] + lane_id / 16 * 8})});
  };
  lowering.emit.unrolled(registers_of(type), move, 8);
}

// Of a `convert` whose operand the producer has loaded.
Expr read_from_ring(Lowering& lowering, const Op* convert) {
  Tiles& tiles = lowering.tiles;
  const Type& type = convert->result()->type;
  const SharedTile tile = SharedView(convert->operand(0)).tile;
  const Expr array = tiles.new_array(convert->result());
  if (moves_in_squares(lowering, tile, type)) {
    move_squares(lowering, /*reads=*/true, tile, tiles(convert->operand(0)), type, array);
    return array;
  }
  int64_t width = std::gcd(run_length(type.layout, tile.inner), tile.grain / tile.element_bytes());
  if (width * tile.element_bytes() < 4) width = 1;
  const auto read_piece = [&](const Expr& i) {
    const Expr from = shared_place(tile, tiles(convert->operand(0)), tiles, type, i);
    if (width == 1) return array.set(i, from[0]);
    lowering.emit.call({"load_shared", {width * tile.element_bytes()}}, {array + i, from});
  };
  lowering.emit.unrolled(registers_of(type), read_piece, width);
  return array;
}

// Writes the operand of a `stage` or `convert` to the op's shared memory.
Expr write_shared(Lowering& lowering, const Op* op) {
  Emitter& emit = lowering.emit;
  Tiles& tiles = lowering.tiles;
  const Value* value = op->operand(0);
  const Type& type = value->type;
  const SharedTile tile = SharedTile::of(op);
  Expr shared = lowering.shared_of(op, type.dtype).named(value->name + "_shared");
  if (op->attributes.flag("alternates")) {
    const Expr& half = lowering.halves.at(op->attributes.integer("offset"));
    half.set(0, half[0] ^ 1);
    shared = shared + half[0] * (tile.bytes() / tile.element_bytes());
  }
  const Expr array = tiles.registers(value);
  // A thread's neighbours along the rows of the tile are `apart` registers apart.
  const std::vector<Digit>& along = type.layout.dims[tile.inner];
  const bool runs = tile.swizzled && !along.empty() && along[0].owner == Owner::Register;
  int64_t width = runs ? std::gcd(along[0].size, tile.grain / tile.element_bytes()) : 1;
  if (width * tile.element_bytes() < 4) width = 1;
  const int64_t apart = width > 1 ? along[0].stride : 1;
  const auto write_piece = [&](const Expr& n) {
    const Expr i = apart == 1 ? n : n / (apart * width) * (apart * width) + n / width % apart;
    const Expr to = shared_place(tile, shared, tiles, type, i);
    if (width == 1) return to.set(0, array[i]);
    const Expr piece = apart == 1 ? array + i : emit.array(type.dtype, width, "transposed");
    if (apart > 1) emit.unrolled(width, [&](const Expr& k) { piece.set(k, array[i + k * apart]); });
    emit.call({"store_shared", {width * tile.element_bytes()}}, {to, piece});
  };
  if (moves_in_squares(lowering, tile, type)) {
    move_squares(lowering, /*reads=*/false, tile, shared, type, array);
  } else {
    emit.when(tiles.is_first_copy(type),
              [&] { emit.unrolled(registers_of(type), write_piece, width); });
  }
  if (tile.swizzled && lowering.has(OpKind::Wgmma)) emit.call("async_proxy_fence");
  return shared;
}

Expr row_major(const Type& type, const Exprs& coordinates) {
  Expr index = 0;
  for (int dim = 0; dim < type.rank(); ++dim) index = index * type.size(dim) + coordinates[dim];
  return index;
}

void move_by_windows(Lowering& lowering, const Op* op, const Expr& result) {
  Emitter& emit = lowering.emit;
  const Type& type = op->operand(0)->type;
  const int64_t length = kWindowBytes / bytes_of(type.dtype);
  const Expr window = lowering.shared_of(op, type.dtype).named("window");
  const Expr source = lowering.tiles.registers(op->operand(0));
  const Type box = moved_box(op);
  const auto in_box = [&](Exprs at) {
    for (int dim = 0; op->attributes.has("origins") && dim < type.rank(); ++dim)
      at[dim] = at[dim] - op->attributes.ints("origins")[dim];
    return at;
  };
  // ptxas does not keep a spilled register from trip to trip if only conditional loads set it.
  emit.unrolled(registers_of(op->result()->type),
                [&](const Expr& i) { result.set(i, emit.constant({}, type.dtype)); });
  emit.loop(0, ceil_div(box.elements(), length), 1, 1, "part", [&](const Expr& part) {
    emit.when(Expr(0) < part, [&] { lowering.sync_tile_threads(); });
    emit.unrolled(registers_of(type), [&](const Expr& i) {
      const Exprs place = in_box(lowering.tiles.coordinates(type, i));
      Expr is_read = emit.truth(true);
      for (int dim = 0; dim < type.rank(); ++dim) {
        if (box.size(dim) < type.size(dim))
          is_read = is_read & (place[dim] >= 0) & (place[dim] < box.size(dim));
      }
      emit.when(is_read, [&] {
        const Expr at = row_major(box, place);
        emit.when(equal(at / length, part), [&] { window.set(at % length, source[i]); });
      });
    });
    lowering.sync_tile_threads();
    emit.unrolled(registers_of(op->result()->type), [&](const Expr& i) {
      const Expr at = row_major(box, in_box(source_coordinates(lowering, op, i)));
      emit.when(equal(at / length, part), [&] { result.set(i, window[at % length]); });
    });
  });
}

}  // namespace

Expr shared_index(const SharedTile& tile, const Exprs& coordinates) {
  Expr row = 0;
  for (int dim = 0; dim < tile.type.rank(); ++dim) {
    if (dim != tile.inner) row = row * tile.type.size(dim) + coordinates[dim];
  }
  const Expr& column = coordinates[tile.inner];
  if (!tile.swizzled) return row * tile.pitch() + column;
  const int64_t width = tile.panel_columns();
  const int64_t pieces = tile.panel_bytes() / tile.grain;
  const Expr line = row / (kBankBytes / tile.panel_bytes());
  const Expr twist =
      (tile.rotates ? line ^ (line / pieces) : line) % pieces * (tile.grain / tile.element_bytes());
  if (width == tile.columns()) return row * width + (column ^ twist);
  return (column / width * tile.rows() + row) * width + ((column % width) ^ twist);
}

// A swizzle is linear in the bits of the coordinates.
Expr shared_place(const SharedTile& tile, const Expr& memory, const Exprs& own,
                  const Exprs& common) {
  // Rows that interleave, as those of a batch's matrices may, are numbered with carries.
  if (const int last = tile.type.rank() - 1;
      tile.swizzled && last > 1 && tile.type.size(tile.inner == last ? last - 1 : last) % 8 != 0) {
    Exprs sum = own;
    for (int dim = 0; dim <= last; ++dim) sum[dim] = sum[dim] + common[dim];
    return memory + shared_index(tile, sum);
  }
  const Expr shift = shared_index(tile, common);
  if (!tile.swizzled) return memory + shared_index(tile, own) + shift;
  const Expr twist = shift % tile.panel_columns();
  return memory + (shared_index(tile, own) ^ twist) + (shift - twist);
}

Expr shared_place(const SharedTile& tile, const Expr& memory, const Tiles& tiles, const Type& type,
                  const Expr& i) {
  Exprs own;
  Exprs common;
  for (int dim = 0; dim < type.rank(); ++dim) {
    own.push_back(tiles.thread_part(type, dim));
    common.push_back(Tiles::register_part(type, dim, i));
    const std::vector<Digit>& digits = type.layout.dims[dim];
    const auto is_odd = [](const Digit& digit) {
      return power_of_two_in(digit.size) != digit.size;
    };
    if (digits.empty() || std::none_of(digits.begin(), digits.end() - 1, is_odd)) continue;
    own.back() = own.back() + std::exchange(common.back(), 0);
  }
  return shared_place(tile, memory, own, common);
}

Expr dense_index(const Tiles& tiles, const Type& type, const Expr& i) {
  return row_major(type, tiles.coordinates(type, i));
}

SharedView::SharedView(const Value* value) {
  const Op* source = source_of_shared(value);
  tile = SharedTile::of(source->is(OpKind::Take) ? source->operand(0)->op : source);
  for (int dim = 0; dim < value->type.rank(); ++dim) {
    int64_t stored = dim;
    for (const Op* op = value->op; op != source; op = op->operand(0)->op) {
      stored = op->attributes.ints("dims")[stored];
    }
    dims.push_back(stored);
  }
}

Exprs SharedView::stored(const Exprs& coordinates) const {
  Exprs permuted(dims.size());
  for (size_t dim = 0; dim < dims.size(); ++dim) permuted[dims[dim]] = coordinates[dim];
  return permuted;
}

void init_alternating_stages(Lowering& lowering) {
  for (const Op* stage : find_all(*lowering.function.body, OpKind::Stage)) {
    const int64_t offset = stage->attributes.integer("offset");
    if (!stage->attributes.flag("alternates") || lowering.halves.contains(offset)) continue;
    (lowering.halves[offset] = lowering.emit.array(DType::I32, 1, "half")).set(0, 0);
  }
}

Exprs source_coordinates(Lowering& lowering, const Op* op, const Expr& i) {
  if (op->is(OpKind::Convert)) return lowering.tiles.coordinates(op->result()->type, i);
  const Type& source = op->operand(0)->type;
  Exprs coordinates;
  for (int dim = 0; dim < source.rank(); ++dim) {
    const Expr index = lowering.tiles.element(op->operand(1 + dim), i).to(DType::I32);
    coordinates.push_back(op->attributes.flag("inside") ? index
                                                        : min(max(index, 0), source.size(dim) - 1));
  }
  return coordinates;
}

void lower_pick(Lowering& lowering, const Op* op) {
  if (op->attributes.has("sources")) return lower_by_shuffles(lowering, op);
  Tiles& tiles = lowering.tiles;
  const Value* source = op->operand(0);
  const Expr array = tiles.new_array(op->result());
  if (source->type.is_tile()) {
    move_by_windows(lowering, op, array);
  } else {
    lowering.emit.unrolled(registers_of(op->result()->type), [&](const Expr& i) {
      if (source->type.is_scalar()) return array.set(i, tiles(source));
      array.set(i, tiles(source)[SharedView(source).index(source_coordinates(lowering, op, i))]);
    });
  }
  tiles.bind_registers(op->result(), array);
}

void lower_stage(Lowering& lowering, const Op* op) {
  lowering.tiles.bind(op->result(), write_shared(lowering, op));
}

void lower_convert(Lowering& lowering, const Op* op) {
  if (op->attributes.has("sources")) return lower_by_shuffles(lowering, op);
  Tiles& tiles = lowering.tiles;
  const Type& type = op->result()->type;
  if (!op->operand(0)->type.is_tile())
    return tiles.bind(op->result(), read_from_ring(lowering, op));
  if (goes_in_parts(op, lowering.target)) {
    const Expr array = tiles.new_array(op->result());
    move_by_windows(lowering, op, array);
    return tiles.bind(op->result(), array);
  }
  const Expr shared = write_shared(lowering, op);
  lowering.sync_tile_threads();
  const Expr array = tiles.new_array(op->result());
  lowering.emit.unrolled(registers_of(type), [&](const Expr& i) {
    array.set(i, shared[shared_index(SharedTile::of(op), tiles.coordinates(type, i))]);
  });
  tiles.bind(op->result(), array);
}

}  // namespace tile
