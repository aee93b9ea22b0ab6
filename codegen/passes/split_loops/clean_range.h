#pragma once

#include <vector>

#include "codegen/analysis/integers.h"

namespace tile {

// The trips of a loop in which its masks do nothing, and what its ops come to there.
struct CleanRange {
  // A comparison gives `choice` in every lane; any other op gives its operand of that number.
  struct Outcome {
    Op* op;
    int choice;
  };

  // Each is 0 or more in the range. Their terms are the index, and values from outside the loop.
  std::vector<Affine> conditions;
  std::vector<Outcome> outcomes;
};

// It has no outcomes where nothing is to be gained.
CleanRange find_clean_range(ForOp loop, bool also_for_accesses);

}  // namespace tile
