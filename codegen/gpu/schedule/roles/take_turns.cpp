// A turn covers the dots that a group starts with no wait between them. Groups that take turns
// drift apart by a turn's length, so that one does its arithmetic while another's dots run.
#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/passes.h"

namespace tile {
namespace {

// A group that has the turn must not wait for another, as it would at any use of scratch memory.
bool ends_turn(const Op* op) {
  return op->is(OpKind::Await) || op->is(OpKind::Barrier) || !op->blocks.empty() ||
         op->attributes.has("offset");
}

void mark_turns(const Block& block) {
  Op* holder = nullptr;
  for (const auto& op : block.ops) {
    for (const auto& inner : op->blocks) mark_turns(*inner);
    if (ends_turn(op.get())) holder = nullptr;
    if (!op->is(OpKind::Mma)) continue;
    if (holder) {
      holder->attributes.erase("passes_turn");
    } else {
      op->attributes.set("takes_turn", 1);
    }
    holder = op.get();
    holder->attributes.set("passes_turn", 1);
  }
}

}  // namespace

void take_turns(Function& function, const Config& config) {
  if (function.attributes.integer("threads") > kGroupThreads &&
      config.turns.value_or(has_chained(find_all(*function.body, OpKind::Mma))))
    mark_turns(*function.body);
}

}  // namespace tile
