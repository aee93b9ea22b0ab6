// Rows that are too wide for one block. They are walked in chunks, and where that would read them
// twice, each block of a cluster holds one chunk. The passes and the cost model must agree.
#pragma once

#include "codegen/analysis/axis_survey.h"
#include "codegen/machine/target.h"

namespace tile {

// The most that one block holds in registers, and the widest side of a dot.
constexpr int64_t kRowElements = 32768;
constexpr int64_t kDotSide = 256;
// Elements that a program loads at once: enough in flight, yet many programs on an SM.
constexpr int64_t kTileElements = 4096;

// `AxisSurvey::chunk_rows`, by a GPU's rule.
Ints chunk_wide_rows(AxisSurvey& survey, const Target& target);

// `loop_splits`, or if that is open, a block for each chunk of a row that a cluster should hold.
int64_t loop_splits_of(const Function& function, const Config& config, const Target& target);

}  // namespace tile
