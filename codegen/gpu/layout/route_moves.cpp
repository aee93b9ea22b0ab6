#include <map>

#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/layout/moves.h"
#include "codegen/gpu/layout/shared_tile.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/notes.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// A pick that reads at most this part of its tile shares no `stage` with others.
constexpr int64_t kLeastSaving = 8;

bool route_by_shuffles(Op* op, const Move& move) {
  const std::optional<Shuffles> shuffles =
      move.shuffles(op->operand(0)->type.layout, op->result()->type.layout);
  if (!shuffles) return false;
  op->attributes.set("sources", shuffles->sources);
  op->attributes.set("partners", shuffles->partners);
  if (shuffles->sources.size() == shuffles->partners.size() &&
      !contains(shuffles->partners, Shuffles::kComputed)) {
    std::fill(op->operands.begin() + 1, op->operands.end(), Builder::before(op).integer(0));
  } else {
    op->attributes.set("leaders", shuffles->leaders);
  }
  return true;
}

bool route_by_box(Op* pick, const Move& move) {
  const auto [origins, sizes] = move.box();
  const Type& type = pick->operand(0)->type;
  const Type box = Type::tile(type.dtype, {sizes.begin(), sizes.end()});
  if (type.bytes() <= kWindowBytes && kLeastSaving * box.elements() > type.elements()) return false;
  pick->attributes.set("origins", origins);
  pick->attributes.set("sizes", sizes);
  return box.bytes() <= kWindowBytes;
}

// The block in which to stage a pick's tile: outside any loop, but inside any branch.
Block* block_for_stage(const Op* pick) {
  const Block* home = pick->operand(0)->block();
  Block* chosen = pick->parent;
  for (const Block* block = chosen; block != home; block = block->parent->parent) {
    if (!block->parent->is(OpKind::If)) chosen = block->parent->parent;
  }
  return chosen;
}

// As early as can be, so that several tiles share a barrier.
Value* staged(Value* tile, Block& block, Location location) {
  const Type& type = tile->type;
  Builder builder = tile->block() == &block ? Builder::after(tile) : Builder::at_start(block);
  builder.location = location;
  Value* shared = builder.value(OpKind::Stage, {tile},
                                Type::tile(type.dtype, type.shape).with(TypeKind::Shared),
                                {{"inner", dim_of_runs(type.layout)}});
  shared->name = tile->name;
  return shared;
}

}  // namespace

void route_moves(Function& function, const Target& target) {
  const int64_t threads = function.attributes.integer("threads");
  std::map<std::pair<const Value*, const Block*>, Value*> stages;
  walk(*function.body, [&](Op* op) {
    if (!op->is(OpKind::Pick, OpKind::Convert) || !op->operand(0)->type.is_tile()) return;
    const std::optional<Move> move = Move::of(op, threads, target.warp_size);
    if (move && op->is(OpKind::Pick) && move->stays_inside()) op->attributes.set("inside", 1);
    if ((move && route_by_shuffles(op, *move)) || op->is(OpKind::Convert)) return;
    if (move && route_by_box(op, *move)) return;
    Value*& source = op->operands[0];
    if (source->type.bytes() > kWindowBytes) {
      return note_slow(op, "its elements change warps, and pass through shared memory in parts",
                       "lower the block sizes");
    }
    Block* block = block_for_stage(op);
    Value*& shared = stages[{source, block}];
    if (!shared) shared = staged(source, *block, op->location);
    source = shared;
  });
  remove_dead_code(*function.body);
}

}  // namespace tile
