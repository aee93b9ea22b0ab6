#include "codegen/gpu/layout/shared_tile.h"

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// Four threads hold each row of an accumulator.
SharedTile share_of_warp(const Op* store) {
  const Type& type = store->operand(1)->type;
  return {Type::tile(type.dtype, {16, 4 * count_owned(type.layout.dims[1], Owner::Register)}), 1,
          true};
}

}  // namespace

SharedTile SharedTile::of(const Op* op) {
  const Type& type = op->result()->type;
  return {type,
          op->attributes.integer("inner", type.rank() - 1),
          (op->is(OpKind::Ring) && type.rank() > 1) || op->attributes.flag("swizzled"),
          op->attributes.integer("grain", 16),
          op->attributes.has("grain") && op->attributes.has("transposes_runs_of"),
          op->attributes.integer("widest_panel", kBankBytes)};
}

SharedTile SharedTile::for_tma_store(const Op* op) {
  const SharedTile share = share_of_warp(op);
  return {Type::tile(share.type.dtype, {share.rows(), share.panel_columns()}), 1, true};
}

int64_t SharedTile::panels_of_tma_store(const Op* op) {
  const SharedTile share = share_of_warp(op);
  return share.columns() / share.panel_columns();
}

Op* source_of_shared(const Value* value) {
  if (value->type.kind != TypeKind::Shared) return nullptr;
  return value->op->is(OpKind::Arrange) ? source_of_shared(value->op->operand(0)) : value->op;
}

Op* last_reader(Op* source) {
  Op* last = source;
  walk(*source->parent, [&](Op* op) {
    const auto reads = [&](const Value* operand) { return source_of_shared(operand) == source; };
    if (!op->is(OpKind::Arrange) && std::ranges::any_of(op->operands, reads)) {
      last = source->parent->ancestor_of(op);
    }
  });
  return last;
}

Op* last_holder(Op* source) {
  Op* last = last_reader(source);
  if (!last->is(OpKind::Wgmma)) return last;
  ValueSet running{last->result()};
  const auto is_running = [&](const Value* value) { return running.contains(value); };
  while (last != source->parent->last()) {
    Op* next = std::next(last->position)->get();
    if (next->is(OpKind::Wgmma)) {
      running.insert(next->result());
    } else if (next->attributes.flag("alone") ||
               std::ranges::any_of(all_operands(next), is_running)) {
      return next->is(OpKind::Await) ? next : last;
    }
    last = next;
  }
  return last;
}

Type moved_box(const Op* op) {
  const Type& type = op->operand(0)->type;
  if (!op->attributes.has("sizes")) return type;
  const Ints& sizes = op->attributes.ints("sizes");
  return Type::tile(type.dtype, {sizes.begin(), sizes.end()});
}

bool goes_in_parts(const Op* op, const Target& target) {
  if (!op->is(OpKind::Convert, OpKind::Reduce) || op->attributes.flag("in_threads")) return false;
  const Type& source = op->operand(0)->type;
  const int64_t copies =
      op->is(OpKind::Reduce)
          ? warps_along(source.layout, op->attributes.integer("dim"), target.warp_size)
          : 1;
  return source.is_tile() && (copies > 1 || op->is(OpKind::Convert)) &&
         copies * op->result()->type.bytes() > target.shared_bytes * 3 / 4;
}

int64_t slots_of_scan(const Op* scan, int64_t threads, const Target& target) {
  const Type& type = scan->result()->type;
  int64_t parts = threads * registers_of(type);
  int64_t slots = 0;
  for (const Digit& digit :
       split_at_warps(type.layout.dims.at(scan->attributes.integer("dim")), target.warp_size)) {
    if (digit.owner == Owner::Thread && digit.stride >= target.warp_size) {
      slots += parts;
    } else {
      parts /= digit.size;
    }
  }
  return round_up(slots, sizeof(int64_t));
}

std::vector<Scratch> find_scratch(const Function& function, const Target& target) {
  const Uses uses(*function.body);
  const int64_t threads = function.attributes.integer("threads");
  std::vector<Scratch> found;
  walk(*function.body, [&](Op* op) {
    if (op->attributes.has("sources") || op->attributes.flag("in_threads")) return;
    if (goes_in_parts(op, target)) {
      found.push_back({op, op, kWindowBytes, 16});
    } else if (op->is(OpKind::Pick) && op->operand(0)->type.is_tile()) {
      found.push_back({op, op, std::min(moved_box(op).bytes(), kWindowBytes), 16});
    } else if (op->is(OpKind::Stage) ||
               (op->is(OpKind::Convert) && op->operand(0)->type.is_tile())) {
      const SharedTile tile = SharedTile::of(op);
      const int64_t buffers = op->attributes.flag("alternates") ? 2 : 1;
      found.push_back({op, last_holder(op), buffers * tile.bytes(), tile.alignment()});
    } else if (op->is(OpKind::Exchange)) {
      const Type& type = op->result()->type;
      const bool combines = op->attributes.has("combine");
      const int64_t bytes =
          combines ? threads * registers_of(type) * bytes_of(type.dtype)
                   : int64_t{sizeof(uint64_t)} + std::ssize(op->results) * type.bytes();
      // Another block may read it at any later time.
      found.push_back({op, op->parent->last(), bytes, 16});
    } else if (op->is(OpKind::Scan)) {
      int64_t bytes = 0;
      for (const Value* tile : op->operands)
        bytes += slots_of_scan(op, threads, target) * bytes_of(tile->dtype());
      if (bytes > 0) found.push_back({op, op, bytes, 16});
    } else if (op->is(OpKind::Reduce)) {
      const int64_t warps =
          warps_along(op->operand(0)->type.layout, op->attributes.integer("dim"), target.warp_size);
      if (warps > 1) found.push_back({op, op, warps * op->result()->type.bytes(), 16});
    } else if (op->is(OpKind::Atomic) && !uses.of(op->result()).empty() &&
               count_owned(op->result()->type.layout, Owner::Thread) < threads) {
      // One thread does the atomic, and hands the old contents to those that hold copies.
      found.push_back({op, op, op->result()->type.bytes(), 16});
    }
  });
  // Other blocks send to these from the start.
  std::ranges::stable_partition(found,
                                [](const Scratch& scratch) { return gathers_tiles(scratch.op); });
  return found;
}

}  // namespace tile
