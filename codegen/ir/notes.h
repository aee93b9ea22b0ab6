// Why a pass took a slow choice. `explain` shows each note against its op's line of source.
#pragma once

#include <string>
#include <vector>

#include "codegen/ir/ir.h"

namespace tile {

// Both are clauses for a user, with no full stop. There may be no advice.
//
//   note_slow(load, "its rows are aligned to 2 bytes", "pad them to a multiple of 16 bytes");
//
// A note changes no code. It counts if the op still has it when the pass ends, and the first stays.
void note_slow(Op* op, const std::string& reason, const std::string& advice = {});

struct Note {
  Location location;
  std::string reason;
  std::string advice;
};

// Adds the function's notes to those that are known, unless their line has them already.
void collect_notes(const Function& function, std::vector<Note>& known);

}  // namespace tile
