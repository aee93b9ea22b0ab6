#pragma once

#include <algorithm>
#include <functional>

#include "codegen/config/config.h"
#include "codegen/ir/access.h"

namespace tile {

struct AxisChoice {
  int64_t size = 1;
  int64_t extent = 1;
  int64_t least = 1;
  int64_t most = 1;
  int64_t* entry = nullptr;  // In the config, if it is open.
  int64_t sweeps = 1;        // Loops along it, if it is a `:` axis that is walked in chunks.
  int64_t access_rank = 0;   // Of the accesses along this axis, the most dimensions,
  int64_t loads = 0;         // and the loads that have as many.
  bool in_grid = false;
  bool in_loop = false;
  bool contiguous = false;
  bool dot_rows = false;
  bool dot_columns = false;
  bool dot_inner = false;

  bool in_dot() const { return dot_rows || dot_columns || dot_inner; }
  int64_t pieces() const { return ceil_div(extent, size); }
  void set(int64_t wanted) { *entry = size = std::max(std::min(wanted, most), least); }
};

// An op on tiles.
struct Site {
  const Op* op;
  Shape shape;
  Ints loops;              // The axes of the loops around it.
  int64_t bytes = 0;       // Of an element, if it moves them to or from memory.
  std::optional<Dim> run;  // The dimension along which they are neighbours there.
};

// How a function uses its axes, and how large its tiles are under a config. Each target's cost
// model and default config build on it. Open block sizes start at their least.
class AxisSurvey {
 public:
  AxisSurvey(const Function& function, Config& config);

  const Function& function() const { return function_; }

  // Gives each `:` axis in turn the chunk that the config has for it, or else the `usual` one for
  // tiles of `beside` such rows, which fills an open entry. The result has one for each axis: 0 or
  // less if that stays as it is.
  using ChunkRule = std::function<int64_t(int axis, const AxisChoice& row, int64_t beside)>;
  Ints chunk_rows(const ChunkRule& usual);

 protected:
  // Takes the block sizes and the chunks of a completed config.
  void resize(const Config& config);

  // With the sizes as they stand.
  int64_t size_of(const Dim& dim) const;
  int64_t elements(const Shape& shape) const;
  int64_t largest_tile_with(int axis) const;
  int64_t largest_tile() const;
  int64_t programs() const;
  // The elements of the whole range that a shape tiles.
  double extent_of(const Shape& shape) const;
  // How often each program runs the op. Blocks that each hold one chunk of a row read it only once.
  double steps_of(const Site& site, int64_t blocks = 1) const;
  // The bytes that an access touches in the whole grid, each counted once.
  double distinct_bytes(const Site& site) const;

  // Doubles open axes in turn, contiguous ones first, for as long as the target agrees.
  void grow_tiles(const std::function<bool(int axis)>& may_double);

  const Function& function_;
  Config& config_;
  std::vector<int> groups_;  // Of the axes that line up.
  std::vector<AxisChoice> axes_;
  std::vector<Op*> dots_;
  std::vector<Site> sites_;

 private:
  AxisChoice read_axis(const Attributes& facts);
  void mark(const Dim& dim, bool AxisChoice::* role);
  void survey(Op* op);
  void note_access(const Site& site);
  void note_shape(const Shape& shape);
  void note_site(Op* op);
  bool follows(const Shape& shape, int64_t axis) const;

  std::vector<Shape> shapes_;
  int64_t untuned_programs_ = 1;
};

}  // namespace tile
