#pragma once

#include <algorithm>

#include "codegen/ir/ir.h"

namespace tile {

// Calls `finish` on `root` and the results that it is computed from, operands first, but not on one
// that `is_finished`. It does not recurse, since an unrolled loop makes a long chain.
template <class Node, class Test, class Action>
void in_post_order(Node* root, const Test& is_finished, const Action& finish) {
  if (is_finished(root)) return;
  for (std::vector<Node*> pending{root}; !pending.empty();) {
    Node* next = pending.back();
    const auto missing = std::ranges::find_if_not(next->op->operands, is_finished);
    if (missing != next->op->operands.end()) {
      pending.push_back(*missing);
    } else {
      pending.pop_back();
      finish(next);
    }
  }
}

}  // namespace tile
