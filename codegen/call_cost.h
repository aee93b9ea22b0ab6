#pragma once

#include "codegen/analysis/cost.h"
#include "codegen/config/config.h"
#include "codegen/ir/program.h"

namespace tile {

// The integers of a tensor that the caller passed at `address`: `count` of them, from `offset` on.
// None if they are not known.
using ReadIntegers =
    std::function<Ints(int64_t address, std::string_view dtype, int64_t offset, int64_t count)>;

// Adds the work of the traced call to `total`: its launches, and its copies, fills and casts. There
// is a completed config for each kernel.
void add_call_cost(Cost& total, const Program& program, std::span<const Config> configs,
                   const ReadIntegers& read_integers);

}  // namespace tile
