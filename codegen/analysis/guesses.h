// About how often each part of a kernel runs, where sizes are params and bounds are data.
//
// `guess_unknowns` gives each param or load that decides a loop a {guess}. Passes may then cut,
// shift and share the loops as they like, since the bounds are still computed from those:
//
//   n = load lengths[b] {guess=3072};  for k in 0, n, 128     runs 24 times
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>

#include "codegen/ir/ir.h"

namespace tile {

// Of a loop, a grid or a tensor of which nothing is known, such as the heads of `hl.grid`.
constexpr int64_t kUnknownCount = 8;

// Whether the guess at an op's result follows that at its first operand.
bool keeps_first_lane(const Op* op);

// On tile IR with axes. It also corrects the {hint} of an axis whose bounds are data. It says
// whether every count of the grid was known or had a hint.
bool guess_unknowns(Function& traced);

// For each axis, about how long its loop is if its bounds are data and it indexes a tensor; else 0.
Ints lengths_by_data(const Function& traced);

// Evaluates integers from constants and guesses. It gives the first lane of a tile, and the first
// trip of a loop. A test that is unknown is taken to hold, and with `drops_limits`, an unknown side
// of a min or max not to bind.
class Guesses {
 public:
  // `given` may answer for any value, such as a loop's index, before it is looked into.
  using Given = std::function<std::optional<int64_t>(const Value*)>;
  explicit Guesses(Given given = {}, bool drops_limits = false)
      : given_(std::move(given)), drops_limits_(drops_limits) {}

  std::optional<int64_t> of(const Value* value);

 private:
  std::optional<int64_t> look_into(const Value* value);

  Given given_;
  bool drops_limits_;
  std::unordered_map<const Value*, std::optional<int64_t>> known_;
};

// For tile IR with axes: every index of the grid is 0, and every block size that a config chooses
// is 1.
Guesses guesses_for_first_program(const Function& traced, Guesses::Given given = {});

// Of the busiest of those to whom some tasks are dealt in turn. Sizes are known only roughly, and
// so is how full the last of many rounds will be.
double trips_to_deal(int64_t tasks, int64_t workers);

// How often each block of IR runs, on average, for one index of a grid that has one dimension and
// `count` indices. A loop that steps by `block_count` is as long as it is for the first index.
std::unordered_map<const Block*, double> count_runs(const Op* grid, int64_t count);

}  // namespace tile
