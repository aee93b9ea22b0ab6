// The choices of a config, one integer each, as a search sees them.
#pragma once

#include <string_view>

#include "codegen/config/config.h"

namespace tile {

enum class Key : uint8_t {
  BlockSize,
  ReductionLoop,
  LoopOrder,  // 1 swaps the two fastest dimensions of the grid.
  L2Grouping,
  Warps,
  Stages,
  Persistent,
  Lag,
  PingPong,
  Multicast,
  LoopSplits,
  Indexing,
  WavesPerEu,
  MatrixInstrNonkdim,
  Tunable,
};

struct Knob {
  Key key;
  int64_t index = 0;  // The slot, the function whose grid is ordered, or the user's tunable.
  Ints values;
  int64_t start = 0;  // What the first pick has, or gets from the compiler by leaving it open.
};

// The key of the user's config that holds this choice.
std::string_view name_of(Key key);

// By about what share a choice may change the time, beyond what a cost model predicts.
double doubt_of(Key key);

// The dimensions of the grid, fastest first, with the first two that are longer than 1 swapped.
// Empty if there are not two.
Ints swapped_order(const Function& function);

// For the config of `function`. Reading gives nothing where the config leaves the choice open.
void write(const Knob& knob, int64_t value, const Function& function, Config& config);
std::optional<int64_t> read(const Knob& knob, const Function& function, const Config& config);

}  // namespace tile
