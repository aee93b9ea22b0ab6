// Which lane of its source each lane of a `pick` or a `convert` takes, as far as that is known
// before the kernel runs, and what follows for layouts and shuffles.
#pragma once

#include "codegen/gpu/layout/regrouping.h"
#include "codegen/ir/ir.h"

namespace tile {

// A pick that takes a smaller part of its source has no say in the layout of that.
constexpr int64_t kMostParts = 4;

// How the threads of a warp fill the registers of a result. ops_tile.def explains the lists.
struct Shuffles {
  static constexpr int64_t kNone = -1;
  static constexpr int64_t kComputed = -1;

  Ints sources;
  Ints partners;
  Ints leaders;
};

class Move {
 public:
  // Null if a tile is not in the registers.
  static std::optional<Move> of(const Op* op, int64_t threads, int64_t warp_size);

  // Null if an element would leave its warp, or if shared memory is quicker.
  std::optional<Shuffles> shuffles(const Layout& source, const Layout& result) const;

  // A layout for one tile that has shuffles with this one for the other; else an empty one.
  Layout result_layout(const Layout& source) const;
  Layout source_layout(const Layout& result) const;

  // Whether every index is known to be inside the source.
  bool stays_inside() const;

  // The origins and the sizes of the least box of the source that has all the lanes taken.
  std::pair<Ints, Ints> box() const;

  // The binary digits of the source along which the move takes just one lane, as a half does.
  std::vector<LaneStep> fixed_digits() const;

 private:
  Move(const Op* op, int64_t threads, int64_t warp_size);

  bool has_data() const { return contains(indices_, false, &std::optional<Ints>::has_value); }
  bool is_inside(int64_t lane) const;
  void pair_steps();
  Layout follow(const Layout& given, bool is_source) const;

  Type source_;
  Type result_;
  int64_t threads_;
  int64_t warp_size_;
  // For each dimension of the source, by lane of the result. Null where the index is data.
  std::vector<std::optional<Ints>> indices_;
  // A step in the result, and the step in the source that goes with it.
  std::vector<std::pair<LaneStep, LaneStep>> steps_;
};

}  // namespace tile
