// Ping-pong scheduling: warpgroups take turns to start their dots. A turn covers the dots that one
// starts with no wait between them. So they drift apart by a turn's length, and one does its
// arithmetic while another's dots run:
//
//   warpgroup 0   dots     softmax  dots     softmax
//   warpgroup 1            dots     softmax  dots

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/passes.h"

namespace tile {
namespace {

// A warpgroup that has the turn must not wait for another, as it would at any use of scratch
// memory.
bool ends_turn(const Op* op) {
  return op->is(OpKind::Await, OpKind::Barrier) || !op->blocks.empty() ||
         op->attributes.has("offset");
}

void mark_turns(const Block& block) {
  Op* holder = nullptr;
  for (const auto& op : block.ops) {
    for (const auto& inner : op->blocks) mark_turns(*inner);
    if (ends_turn(op.get())) holder = nullptr;
    if (!op->is(OpKind::Wgmma)) continue;
    if (holder) {
      holder->attributes.erase("ping_pong_arrives");
    } else {
      op->attributes.set("ping_pong_waits", 1);
    }
    holder = op.get();
    holder->attributes.set("ping_pong_arrives", 1);
  }
}

}  // namespace

void ping_pong(Function& function, const Config& config) {
  if (function.attributes.integer("threads") > kWarpgroupThreads &&
      config.ping_pong.value_or(has_chained(find_all(*function.body, OpKind::Wgmma))))
    mark_turns(*function.body);
}

}  // namespace tile
