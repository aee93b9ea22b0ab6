#pragma once

#include "codegen/tune/gpu_price.h"

namespace tile {

// What a config has left to the compiler.
struct OpenChoices {
  struct Size {
    Ints Config::* list = nullptr;  // The block sizes or the chunks.
    int64_t slot = 0;
    int64_t least = 1;
    int64_t whole = 1;  // The least that covers its range.
    int64_t most = 1;
  };
  std::vector<Size> sizes;
  bool warps = false;
  bool parts = false;  // Of a loop that is split.
};

// For a GPU's kernel with no dot: a config near `start` whose schedule has a clearly lower price,
// or else that one.
Config cheaper_tiles(const GuessedFunction& function, const Config& start, const OpenChoices& open,
                     const Target& target);

}  // namespace tile
