#pragma once

#include <algorithm>

#include "codegen/config/config.h"

namespace tile {

// The dimensions of a grid, fastest first: as the config asks, or else the last first. Those that
// passes have added are not the config's to order.
inline Ints grid_order(const Config& config, int64_t rank) {
  Ints order = descending(rank);
  const int64_t given = std::ssize(config.loop_order);
  if (given <= rank && std::ranges::is_permutation(config.loop_order, ascending(given)))
    std::ranges::copy(config.loop_order, order.end() - given);
  return order;
}

}  // namespace tile
