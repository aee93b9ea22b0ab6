#pragma once

#include "codegen/analysis/overlap.h"
#include "codegen/ir/post_order.h"
#include "codegen/ir/rewrite.h"

namespace tile {

// Copies the ops that give the value, back to what the map has or what stands outside `around`.
inline Value* recompute(Builder& builder, Value* value, ValueMap& map, const Op* around = nullptr) {
  const auto is_at_hand = [&](const Value* each) {
    return map.has(each) || (around && !is_made_in(each, around));
  };
  in_post_order(value, is_at_hand, [&](const Value* each) { clone(builder, each->op, map); });
  return map(value);
}

}  // namespace tile
