// Where in memory the lanes of an access lie, roughly, whatever its indices are made from.
//
// The indices are evaluated in a block in the middle of the grid, for the first lane and for one a
// little further along each dimension. Loaded floats count as equal, and loaded integers as far
// apart. So `x[(i + 1) % n]` and `x[(i + flow[i]).long()]` step by an element, and `x[ids[i]]`
// jumps.
#pragma once

#include <unordered_map>

#include "codegen/analysis/guesses.h"
#include "codegen/ir/access.h"

namespace tile {

struct Footprint {
  int64_t element = 0;  // All are bytes.
  double first = 0;
  std::vector<double> steps;  // From lane to lane, along each dimension of the tile.
  double cached = 0;          // The share of a load that an earlier one beside it has left in L1.

  // So many lanes, of which each lies so far from the one before.
  struct Run {
    double lanes;
    double step;
  };
  // The aligned pieces of this size, such as sectors, that every combination of these touches.
  double pieces(std::vector<Run> runs, double size) const;
  // The share of a tile's lanes that the other access has touched too.
  double overlap(const Footprint& other, const Shape& shape) const;
};

// Of every access of a function whose grid has one dimension.
class Footprints {
 public:
  explicit Footprints(const Function& function);
  Footprints(const Footprints&) = delete;
  Footprints& operator=(const Footprints&) = delete;

  const Footprint& of(const Op* access) const { return footprints_.at(access); }

 private:
  Footprint locate(Op* access);
  // The first lane, and then the further one along each dimension.
  using Samples = std::vector<Scalar>;
  const Samples& sampled(const Value* value);
  Samples sample(const Value* value);
  Scalar at(const Value* value, size_t sample);

  int64_t middle_block_;
  int64_t data_ = 0;  // Counts the loads, so that each gives other integers.
  Guesses guesses_;
  std::unordered_map<const Value*, Samples> known_;
  std::unordered_map<const Op*, Footprint> footprints_;
};

}  // namespace tile
